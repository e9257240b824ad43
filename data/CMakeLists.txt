lockstep_library(data)
lockstep_unit(lockstep_data data -O2
  arrays/array.cc
  arrays/array_data.cc
  arrays/array_set.cc
  arrays/idx_file.cc
  arrays/images.cc
  arrays/npy_file.cc
  arrays/pixel_columns.cc
  columns/categories.cc
  columns/cells.cc
  columns/table.cc
  columns/targets.cc
  files/decoded_file.cc
  files/folders.cc
  files/safetensors.cc
  files/source.cc
  files/zip_archive.cc
  preprocessing.cc
  read_data.cc
  shared_data.cc
  spirals.cc
  tables/column_roles.cc
  tables/csv_reader.cc
  tables/odd_rows.cc
  tables/table_data.cc
  tables/table_file.cc
  tables/table_layout.cc
  tensor_dataset.cc)
lockstep_unit(lockstep_data formats -O2 files/formats.cc)
lockstep_unit(lockstep_data pictures -O2
  arrays/picture.cc
  arrays/picture_folder.cc
  arrays/read_pictures.cc)
lockstep_unit(lockstep_data text -O2
  text/corpus.cc
  text/documents.cc
  text/read_text.cc
  text/text_file.cc
  text/tokenizer.cc
  text/tokens.cc
  text/vocabulary.cc
  text/words.cc)
target_link_libraries(lockstep_data
  PUBLIC lockstep::tensor
  PRIVATE lockstep_csv lockstep_exif lockstep_icu lockstep_icu_i18n lockstep_jpeg lockstep_json
          lockstep_png lockstep_zip lockstep_zlib)
