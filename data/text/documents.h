// From the path that a user gives to its files, and from those to texts.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include <lockstep/data/tokenizer.h>

#include "base/text.h"

namespace lockstep::detail {

/// Files that are read one after the other. All hold tokens, or all hold text.
struct FileList {
  std::string name;  ///< For messages.
  std::vector<std::string> paths;
};

/// What a file or a folder offers. Only a folder may have files for testing.
struct Offer {
  FileList train;
  std::optional<FileList> test;
};

/// The warnings name the files that are left out. If the files are to give a new model its tokens,
/// they also tell how to get nanoGPT's characters.
Offer files_at(const std::string& path, bool for_new_model, Warnings& warnings);

/// A document for each text file, and for each JSON record. A `field` makes every file one of
/// records, whatever its name.
std::vector<Document> read_documents(const FileList& files, const std::optional<std::string>& field,
                                     Warnings& warnings);

}  // namespace lockstep::detail
