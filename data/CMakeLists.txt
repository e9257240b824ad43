lockstep_library(data)
lockstep_unit(lockstep_data data -O2
  arrays/array.cc
  arrays/array_data.cc
  arrays/array_set.cc
  arrays/images.cc
  columns/table.cc
  columns/targets.cc
  dataset.cc
  files/folders.cc
  files/safetensors.cc
  files/source.cc
  files/text_file.cc
  preprocessing.cc
  read_data.cc
  shared_data.cc
  tables/column_roles.cc
  tables/table_data.cc
  tables/table_file.cc
  tables/table_layout.cc
  tables/totals.cc)
lockstep_unit(lockstep_data formats -O2 files/formats.cc)
lockstep_unit(lockstep_data pictures -O2 arrays/pictures.cc)
lockstep_unit(lockstep_data text -O2
  text/documents.cc
  text/read_text.cc
  text/tokenizer.cc
  text/tokens.cc
  text/vocabulary.cc
  text/windows.cc)
target_link_libraries(lockstep_data
  PUBLIC lockstep::tensor
  PRIVATE lockstep_csv lockstep_exif lockstep_icu lockstep_icu_i18n lockstep_jpeg lockstep_json
          lockstep_png lockstep_zip lockstep_zlib)
