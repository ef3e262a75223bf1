TOP := $(dir $(firstword $(MAKEFILE_LIST)))
EXTVERSION := $(shell sed -n "s/^default_version = '\(.*\)'/\1/p" $(TOP)flow.control)
TASKS = check check-all check-kafka check-sdks model chaos soak check-versions check-upgrade check-packages \
	check-prometheus check-sanitizers check-assertions check-valgrind accept demo bench lint format dist

# The tasks install PostgreSQL where it is missing, so they do without PGXS.
ifneq ($(filter $(TASKS),$(MAKECMDGOALS)),)

# File and column names are text: keep make from expanding a $ in them.
$(foreach name,CSV KEY TIME DELIMITER,$(eval override export $(name) := $$(value $(name))))

.PHONY: $(MAKECMDGOALS)
.NOTPARALLEL:

check:
	@$(TOP)test/check.sh $(TESTS)

check-all:
	@cd $(TOP) && FLOW_THOROUGH=1 test/check.sh \
		$(or $(TESTS),sql/*.sql test/pgtap/*.sql test/t/*.pl test/kafka/*.pl test/sdk/*.pl)

check-kafka:
	@cd $(TOP) && test/check.sh $(or $(TESTS),test/kafka/*.pl)

check-sdks:
	@cd $(TOP) && test/check.sh $(or $(TESTS),test/sdk/*.pl)

model:
	@FLOW_MODEL_SEEDS=$(or $(SEEDS),1-2000) $(TOP)test/check.sh test/t/060_model.pl

chaos:
	@FLOW_FAULTS=$(or $(FAULTS),1000) $(TOP)test/check.sh test/t/080_chaos.pl

soak:
	@PG_TEST_TIMEOUT_DEFAULT=3600 $(TOP)test/check.sh test/long/soak.pl test/long/held_snapshot.pl

check-versions:
	@failed=; for version in $(or $(VERSIONS),15 16 17 18); do \
		echo "PostgreSQL $$version"; \
		FLOW_POSTGRES=$$version COPT=-Werror $(TOP)test/check.sh $(TESTS) || failed="$$failed $$version"; \
	done; \
	[ -z "$$failed" ] || { echo "Failed on PostgreSQL$$failed"; exit 1; }

check-upgrade:
	@$(TOP)test/check.sh test/long/upgrade.pl

check-packages:
	@$(TOP)test/packages.sh

check-prometheus:
	@$(TOP)test/check.sh test/long/prometheus.pl

check-sanitizers:
	@FLOW_UNDER=sanitizers $(TOP)test/check.sh $(TESTS)

# These run a hundred times slower where caches are discarded, and fifty under Valgrind.
CORE_TESTS = sql/example.sql $(patsubst %,test/pgtap/%.sql,capture state timers window changes)

check-assertions:
	@FLOW_UNDER=assertions $(TOP)test/check.sh $(TESTS)
	@FLOW_UNDER=discarded-caches $(TOP)test/check.sh $(or $(TESTS),$(CORE_TESTS))

check-valgrind:
	@FLOW_UNDER=valgrind PG_TEST_TIMEOUT_DEFAULT=900 $(TOP)test/check.sh \
		$(or $(TESTS),$(CORE_TESTS) test/t/041_skip_message.pl)

accept:
	cp $(TOP)results/*.out $(TOP)expected/

demo:
	@$(TOP)examples/demo/demo.sh

bench:
	@$(TOP)test/bench/bench.sh

lint format:
	@$(TOP)test/lint.sh $@

# The archive for PGXN, of the last commit.
dist:
	git -C $(TOP) archive --format=zip --prefix=flow-$(EXTVERSION)/ --output="$(CURDIR)/flow-$(EXTVERSION).zip" HEAD

# Other goals on the same command line, as in "make clean check".
$(filter-out $(TASKS),$(MAKECMDGOALS)):
	$(MAKE) -f $(TOP)Makefile $@

else

EXTENSION = flow
MODULE_big = flow
OBJS = $(patsubst $(TOP)%.c,%.o,$(sort $(wildcard $(TOP)src/*/*.c)))
HEADERS = src/flow.h
DATA_built = sql/flow--$(EXTVERSION).sql
PG_CPPFLAGS = -I$(TOP)src
# A message passes through several files, whose calls cost as much as their work.
PG_CFLAGS = -flto=auto -fno-semantic-interposition
REGRESS = $(filter-out flow--%,$(basename $(notdir $(sort $(wildcard $(TOP)sql/*.sql)))))

PG_CONFIG ?= pg_config
PGXS := $(shell $(PG_CONFIG) --pgxs)
ifeq ($(PGXS),)
$(error install PostgreSQL's server development files, or set PG_CONFIG)
endif
override with_llvm = no
include $(PGXS)

# A VPATH build starts with no directories.
$(shell mkdir -p $(sort $(dir $(OBJS) $(DATA_built))))

$(OBJS): $(wildcard $(TOP)src/*.h $(TOP)src/*/*.h)

# The directory changes when a part is renamed or removed.
$(DATA_built): $(sort $(wildcard $(TOP)sql/install/*.sql)) $(TOP)sql/install
	cat $(filter %.sql,$^) > $@

# Each connector is an extension of its own, built where its library is.
CONNECTORS := $(shell pkg-config --atleast-version=1.9 rdkafka 2>/dev/null && echo kafka) \
	$(shell pkg-config --atleast-version=7.66 libcurl 2>/dev/null && echo http)

all install uninstall clean: %: %-connectors
install-connectors: all-connectors

# pg_buildext gives VPATH and srcdir on the command line, from where they would be passed down.
%-connectors:
	@set -e; for directory in $(CONNECTORS:%=src/connectors/%); do \
		mkdir -p $$directory; \
		source=$(abspath $(TOP))/$$directory; \
		$(MAKE) -C $$directory $(if $(VPATH),-f $$source/Makefile VPATH=$$source srcdir=$$source) $*; \
	done

endif
