# Pretrained models serve the command, the benchmarks and the bindings, and are not part of the library.

PRETRAINED_ARCHIVE := $(BUILD)/libdyngraph-pretrained.a

$(PRETRAINED_ARCHIVE): $(call objects,$(call sources,dyngraph/pretrained dyngraph/pretrained/subwords)) \
	$(BUILD)/obj/dyngraph/pretrained/subwords/sentencepiece.o

$(BUILD)/obj/dyngraph/pretrained/%.o: dyngraph/pretrained/%.cc
	@mkdir -p $(@D)
	$(announce)$(CXX) -std=c++17 $(INCLUDES) -Wall -Wextra $(if $(STRICT),-Werror) -fPIC -fvisibility=hidden -MMD -MP \
		$(SANITIZER_FLAGS) $(CPPFLAGS) $(CFLAGS) -c $< -o $@
