# make conformance REFERENCE=DIR runs the results recorded from DyNet that DIR holds.

.PHONY: conformance
$(BUILD)/conformance: $(call objects,$(filter-out tests/conformance/test_%,\
		$(call sources,tests/conformance tests/conformance/standalone))) $(BUILD)/libdyngraph.a
	$(LINK) $^ $(CORE_LIBS) -o $@

conformance: $(BUILD)/conformance
	$(if $(REFERENCE),,$(error Name the recordings: make conformance REFERENCE=DIR))
	$< '$(REFERENCE)'
