# CMake builds a library and a program through ccache, which has compiled a part on the host. CTest
# runs the program, with AddressSanitizer.

prepare() {
    cat >CMakeLists.txt <<END
cmake_minimum_required(VERSION 3.16)
project(app C)
find_package(Threads REQUIRED)
add_library(twice SHARED twice.c)
add_executable(app main.c)
target_compile_options(app PRIVATE -fsanitize=address)
target_link_libraries(app twice Threads::Threads -fsanitize=address)
enable_testing()
add_test(NAME runs COMMAND app)
install(TARGETS app twice)
END
    echo 'int twice(int n) { return 2 * n; }' >twice.c
    echo 'int twice(int); int main(void) { return twice(2) != 4; }' >main.c
    configure
    cmake --build build --target twice
    rm -r build
    ccache --zero-stats
}

configure() {
    cmake -B build -DCMAKE_C_COMPILER_LAUNCHER=ccache -DCMAKE_BUILD_TYPE=Debug
}

work() {
    echo "$(cmake --version | sed -n 1p), $(ccache --version | sed -n 1p), gcc $(cc -dumpfullversion)"
    configure
    cmake --build build
    ccache --print-stats | grep -E '^(direct_cache_hit|cache_miss)'
    ctest --test-dir build --output-on-failure
    cmake --install build --prefix staged
}

follow_up() {
    cmake --build build
    build/app
    sha256sum build/libtwice.so
}
