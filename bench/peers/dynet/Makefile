# Our programs for DyNet, against a copy that is already built. bench/compare sets OUT, INCLUDE, LIBRARY and ARCH.
OBJECTS := $(patsubst %.cc,$(OUT)/%.o,$(wildcard *.cc))
# -Ofast as in DyNet's own release build; at link time it also flushes denormals to zero.
FLAGS := -std=c++17 -Ofast $(ARCH) -DNDEBUG -Wall -Wextra $(addprefix -isystem ,$(INCLUDE))

$(OUT)/bench-dynet: $(OBJECTS)
	$(CXX) $(FLAGS) -o $@ $^ -L$(LIBRARY) -Wl,-rpath,$(LIBRARY) -ldynet -ljansson -pthread

$(OUT)/%.o: %.cc $(wildcard *.h) Makefile
	@mkdir -p $(OUT)
	$(CXX) $(FLAGS) -c -o $@ $<
