# make test-cuda    the sources of cuda/, built for the host against the stand-in, under the suites that take a device
# make gpu-bundle   a folder that runs the same suites, and the benchmarks, on a machine with a GPU

STANDIN := $(BUILD)/standin/libdyngraph-cuda.so
STANDIN_OBJECTS := $(patsubst %,$(BUILD)/obj/standin/%.o,$(CUDA_SOURCES) $(sort $(wildcard tests/cuda/standin/*.cc)))
# No sanitizers, which would have to be told of every switch of stack; no red zone, as the switch pushes.
STANDIN_CXX = $(CXX) -std=c++17 -I. -Itests/cuda/standin/include -O2 -g1 -fPIC -fvisibility=hidden -pthread \
	-ftree-vectorize -fno-math-errno -Wall -Wextra -Wno-unknown-pragmas $(if $(STRICT),-Werror) \
	$(if $(filter x86_64-%,$(KERNEL_TARGET)),-mno-red-zone)

$(BUILD)/obj/standin/%.o: %
	@mkdir -p $(@D)
	$(announce)$(STANDIN_CXX) -MMD -MP -x c++ -c $< -o $@

$(STANDIN): $(STANDIN_OBJECTS)
	@mkdir -p $(@D)
	$(announce)$(STANDIN_CXX) -shared -Wl,--no-undefined $^ -o $@

suites_in = $(patsubst %.c,$(BUILD)/%,$(sort $(wildcard $(1))))
# Those that use the shared fixture, and so $DYNGRAPH_TEST_DEVICE, and those written for a device.
DEVICE_SUITES := $(call suites_in,tests/cuda/suites/test_*.c $(shell grep -l support/fixture.h $(TEST_SOURCES)))
STANDIN_SUITES := $(call suites_in,tests/cuda/standin/test_*.c)
ON_STANDIN = DYNGRAPH_TEST_DEVICE=cuda DYNGRAPH_CUDA_PLUGIN=$(abspath $(STANDIN))
chosen = $(if $(ONLY),$(foreach suite,$(1),\
	$(if $(strip $(foreach word,$(ONLY),$(findstring $(word),$(suite:$(BUILD)/%=%)))),$(suite))),$(1))

.PHONY: test-cuda gpu-bundle
test-cuda: $(STANDIN) $(BUILD)/dyngraph $(call chosen,$(DEVICE_SUITES) $(STANDIN_SUITES))
	$(ON_STANDIN) STANDIN_CXX='$(STANDIN_CXX)' STANDIN_OBJECTS='$(STANDIN_OBJECTS)' python3 tests/run --build $(BUILD) \
		$(strip $(call chosen,$(DEVICE_SUITES) $(STANDIN_SUITES)))

$(BUILD)/tests/cuda/test_plugin: | $(BUILD)/dyngraph
