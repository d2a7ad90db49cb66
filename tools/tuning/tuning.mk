# Tuning the Hopper cost model. See docs/dev/tuning.md.

.PHONY: tune refit tuning-tool

tune: tuning-tool
	$(BUILD)/bin/halftile_tune sweep --output tools/tuning/timings.csv
	$(BUILD)/bin/halftile_tune sweep --quantized --output tools/tuning/quantized.csv
	$(MAKE) refit

refit: tuning-tool
	$(BUILD)/bin/halftile_tune fit tools/tuning/timings*.csv --coefficients src/gpu/hopper/coefficients.hpp
	cmake --build $(BUILD) --target halftile_tune
	$(BUILD)/bin/halftile_tune fit tools/tuning/quantized*.csv --coefficients src/gpu/hopper/coefficients.hpp

tuning-tool: packages
	$(CONFIGURE) -B $(BUILD)
	cmake --build $(BUILD) --target halftile_tune
