# make coverage   the compiled suites, built for gcov; then the lines that ran, by folder, and the functions that did not

GCOV ?= gcov
COVERAGE_BUILD := $(BUILD)/coverage

# Atomic counters would slow the vector kernels many times over. Scripts build against the plain library.
.PHONY: coverage
coverage:
	[ ! -d $(COVERAGE_BUILD) ] || find $(COVERAGE_BUILD) -name '*.gcda' -delete
	DYNGRAPH_TEST_QUICK=1 $(MAKE) --no-print-directory test BUILD=$(COVERAGE_BUILD) CFLAGS='-O0 --coverage' \
		VECTOR_FLAGS='-fprofile-update=single' EXCEPT='.py .sh $(EXCEPT)'; status=$$?; \
		python3 tests/coverage/report.py --gcov '$(GCOV)' $(COVERAGE_BUILD)/obj && exit $$status
