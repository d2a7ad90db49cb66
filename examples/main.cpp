#include "example.hpp"

int main(int argc, char** argv) {
  using halftile::kernel::Target;
  return example::run_with_arguments(argc, argv, DEFAULT_SIZE, [](const example::Options& options) {
    halftile::kernel::dispatch(options.device, [&]<Target kOn>() { example::run<kOn>(options); });
  });
}
