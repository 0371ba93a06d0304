// streams ROOT: what C++ streams and std::filesystem say of a tree.
#include <filesystem>
#include <fstream>
#include <iostream>
#include <sstream>

int main(int, char **words) {
    for (const auto &entry : std::filesystem::recursive_directory_iterator(words[1])) {
        if (!entry.is_regular_file()) continue;
        std::ifstream file(entry.path(), std::ios::binary);
        std::ostringstream rest;
        rest << file.seekg(entry.file_size() / 2).rdbuf();
        std::cout << std::filesystem::canonical(entry) << std::hash<std::string>()(rest.str()) << '\n';
    }
}
