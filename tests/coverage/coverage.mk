# make coverage   the compiled suites, built for gcov; then the lines that ran, by folder, and the functions that did not

GCOV ?= gcov
COVERAGE_BUILD := $(BUILD)/coverage

# Counters go in before any function is inlined. Atomic ones would slow the kernels many times over.
# Threads race on the others, so GCC must not count loops with them, as ivopts would.
ifdef COUNTING
$(BUILD)/obj/arena/%.o $(BUILD)/obj/dyngraph/%.o: CFLAGS += -Og -g0 -fno-early-inlining --coverage
$(BUILD)/obj/kernels/%.o: CFLAGS += -O1 -g0 -fno-early-inlining --coverage -fprofile-update=single -fno-ivopts
VECTOR_FLAGS :=
LDFLAGS += --coverage
endif

# Scripts are left out: some link programs of their own with the library.
.PHONY: coverage
coverage:
	[ ! -d $(COVERAGE_BUILD) ] || find $(COVERAGE_BUILD) -name '*.gcda' -delete
	DYNGRAPH_TEST_QUICK=1 $(MAKE) --no-print-directory test BUILD=$(COVERAGE_BUILD) COUNTING=1 \
		EXCEPT='.py .sh $(EXCEPT)'; status=$$?; \
		python3 tests/coverage/report.py --gcov '$(GCOV)' $(COVERAGE_BUILD)/obj && exit $$status
