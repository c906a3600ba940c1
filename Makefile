# make        the libraries and the command      make test   the tests
# make demo   train and decode on real data      make clean
# BUILD=DIR puts the outputs elsewhere; SANITIZE=address,undefined builds with sanitizers.

BUILD ?= build
CFLAGS ?= -O2 -g
WARNINGS := -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla
SANITIZER_FLAGS := $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all -fno-omit-frame-pointer)
INCLUDES := -I. -Idyngraph/include -D_GNU_SOURCE
COMPILE = $(CC) -std=c11 $(INCLUDES) $(WARNINGS) -fPIC -fvisibility=hidden -fno-semantic-interposition \
	-fno-math-errno -ffp-contract=off -pthread -MMD -MP $(SANITIZER_FLAGS) $(CPPFLAGS) $(CFLAGS)
LINK = $(CC) -pthread $(SANITIZER_FLAGS) $(CFLAGS) $(LDFLAGS)

CORE_LIBS ?= -lopenblas -ljansson -lm
TEXT_LIBS ?= -lutf8proc -lz
CHECK_LIBS ?= $(shell pkg-config --libs check)

objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(1))
sources = $(sort $(wildcard $(addsuffix /*.c,$(1))))

.PHONY: all clean test run-tests
.SECONDARY:
.DELETE_ON_ERROR:
all: $(BUILD)/libdyngraph.a $(BUILD)/libdyngraph.so $(BUILD)/dyngraph

# Sets KERNEL_OBJECTS.
-include kernels/kernels.mk

CORE_OBJECTS := $(KERNEL_OBJECTS) \
	$(call objects,$(call sources,arena $(addprefix dyngraph/,graph exec ops nn train search io)))
# The reference models and their readers serve the command and the benchmarks, and are not part of the library.
MODEL_OBJECTS := $(call objects,$(call sources,dyngraph/text dyngraph/models dyngraph/models/*))
PROGRAM_ARCHIVES := $(BUILD)/libdyngraph-models.a $(BUILD)/libdyngraph.a

$(BUILD)/obj/%.o: %.c
	@mkdir -p $(@D)
	$(COMPILE) -c $< -o $@

$(BUILD)/libdyngraph.a: $(CORE_OBJECTS)
$(BUILD)/libdyngraph-models.a: $(MODEL_OBJECTS)
$(BUILD)/%.a:
	@mkdir -p $(@D) && rm -f $@
	$(AR) qcs $@ $^

$(BUILD)/libdyngraph.so: $(CORE_OBJECTS)
	$(LINK) -shared -Wl,--no-undefined $^ $(CORE_LIBS) -o $@

$(BUILD)/dyngraph: $(call objects,$(call sources,dyngraph/cli)) $(PROGRAM_ARCHIVES)
	$(LINK) $^ $(TEXT_LIBS) $(CORE_LIBS) -o $@

$(BUILD)/bench-ours: $(call objects,$(call sources,bench/ours)) $(PROGRAM_ARCHIVES)
	$(LINK) $^ $(TEXT_LIBS) $(CORE_LIBS) -o $@

$(BUILD)/examples/%: $(BUILD)/obj/examples/%.o $(BUILD)/libdyngraph.a
	@mkdir -p $(@D)
	$(LINK) $^ $(CORE_LIBS) -o $@

# Each tests/AREA/test_NAME.c is a program; the other sources under tests/ are there for any of them to use.
TEST_SOURCES := $(sort $(wildcard tests/*/test_*.c))
TEST_PROGRAMS := $(patsubst %.c,$(BUILD)/%,$(TEST_SOURCES))
$(BUILD)/libtests.a: $(call objects,$(filter-out $(TEST_SOURCES),$(call sources,tests/*)))

$(BUILD)/tests/%: $(BUILD)/obj/tests/%.o $(BUILD)/libtests.a $(PROGRAM_ARCHIVES)
	@mkdir -p $(@D)
	$(LINK) $^ $(CHECK_LIBS) $(TEXT_LIBS) $(CORE_LIBS) -o $@

# These suites run the command.
$(filter $(BUILD)/tests/cli/% $(BUILD)/tests/models/%,$(TEST_PROGRAMS)): | $(BUILD)/dyngraph

clean:
	rm -rf $(BUILD)

-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
