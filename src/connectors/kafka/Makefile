MODULE_big = flow_kafka
OBJS = kafka.o client.o consumer.o pump.o producer.o
EXTENSION = flow_kafka
DATA = flow_kafka--0.1.0.sql
PG_CPPFLAGS = -I$(srcdir)/../.. $(shell pkg-config --cflags rdkafka)
SHLIB_LINK = $(shell pkg-config --libs rdkafka) -pthread

PG_CONFIG ?= pg_config
PGXS := $(shell $(PG_CONFIG) --pgxs)
override with_llvm = no
include $(PGXS)

$(OBJS): $(srcdir)/../../flow.h $(wildcard $(srcdir)/*.h)
