TOOLS := scripts/with-tools

.PHONY: setup demo report

setup:
	@scripts/setup train

demo: setup
	@$(TOOLS) stoker internal demo $(DEMO)

report:
	@scripts/setup
	@$(TOOLS) stoker internal report
