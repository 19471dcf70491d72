// Marks the torch symbols that a shared library imports as weak, in place, which no linker option
// does, and writes their names into the room that the library keeps for them.
// See Note [Loading under another torch] in ops/startup/torch_version_check.cpp.
#include <elf.h>

#include <cstring>
#include <fstream>
#include <iostream>
#include <iterator>
#include <stdexcept>
#include <string>
#include <string_view>

#include "ops/startup/torch_imports.h"

namespace {

template <class Record>
Record read_record(const std::string& image, size_t offset) {
  if (offset + sizeof(Record) > image.size()) {
    throw std::runtime_error("the file is truncated");
  }
  Record record{};
  std::memcpy(&record, &image[offset], sizeof(Record));
  return record;
}

bool names_torch(std::string_view mangled) {
  for (const std::string_view scope : {"3c10", "2at", "5torch", "6caffe2"}) {
    if (mangled.find(scope) != std::string_view::npos) {
      return true;
    }
  }
  return mangled.starts_with("torch_");
}

// Returns the names of the symbols that it has changed, each followed by a space.
std::string weaken_imports(std::string& image, const Elf64_Shdr& symbols, const Elf64_Shdr& names) {
  std::string weakened;
  for (size_t offset = symbols.sh_offset; offset < symbols.sh_offset + symbols.sh_size;
       offset += sizeof(Elf64_Sym)) {
    auto symbol = read_record<Elf64_Sym>(image, offset);
    const std::string name = &image.at(names.sh_offset + symbol.st_name);
    // A symbol that the compiler made weak may be absent, so it stays off the list.
    if (symbol.st_shndx == SHN_UNDEF && ELF64_ST_BIND(symbol.st_info) != STB_WEAK &&
        names_torch(name)) {
      symbol.st_info = ELF64_ST_INFO(STB_WEAK, ELF64_ST_TYPE(symbol.st_info));
      std::memcpy(&image[offset], &symbol, sizeof(symbol));
      weakened.append(name).push_back(' ');
    }
  }
  return weakened;
}

void record_imports(std::string& image, const std::string& names) {
  const std::string record = LOSSOPS_IMPORTS_MARKER + names;
  const size_t start = image.find(LOSSOPS_IMPORTS_MARKER);
  if (start == std::string::npos || record.size() >= lossops::kImportsRecordBytes) {
    throw std::runtime_error("there is no room for the names of the imports");
  }
  image.replace(start, record.size(), record);
}

void weaken_library(const char* path) {
  std::fstream file(path, std::ios::in | std::ios::out | std::ios::binary);
  std::string image(std::istreambuf_iterator<char>(file), {});
  const auto header = read_record<Elf64_Ehdr>(image, 0);
  if (!image.starts_with(ELFMAG) || header.e_ident[EI_CLASS] != ELFCLASS64) {
    throw std::runtime_error("not a 64-bit ELF file");
  }
  const auto section = [&](size_t index) {
    return read_record<Elf64_Shdr>(image, header.e_shoff + index * sizeof(Elf64_Shdr));
  };
  for (size_t index = 0; index < header.e_shnum; ++index) {
    if (section(index).sh_type == SHT_DYNSYM) {
      record_imports(image, weaken_imports(image, section(index), section(section(index).sh_link)));
    }
  }
  if (!(file.seekp(0) << image << std::flush)) {
    throw std::runtime_error("cannot write the file");
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: " << argv[0] << " LIBRARY\n";
    return 2;
  }
  try {
    weaken_library(argv[1]);
  } catch (const std::exception& error) {
    std::cerr << argv[1] << ": " << error.what() << '\n';
    return 1;
  }
}
