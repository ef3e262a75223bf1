#!/usr/bin/env bash
# Apache Flink baseline. Prints one line ending in "events/s"; exits non-zero if the results are wrong.
#
#   run.sh WORKLOAD SETUP BACKEND N [JDBC_URL]
#
#   WORKLOAD  count10k | count1m | window | join | kafka (count10k on the topic "events"; pg only)
#   SETUP     engine     generator source, discarding sink
#             pg         events_WORKLOAD (../load.sql, at least N rows) to results_WORKLOAD, which is
#                        dropped and recreated; idempotent upserts on a primary key
#             pg-append  as pg, with plain INSERTs and no index (at-least-once; window and join only)
#   BACKEND   hashmap | rocksdb
#
# Environment (needs Linux, Maven and JDK 17 or later):
#   KAFKA_BROKERS  for kafka
#   FLINK_CONF  optional Flink settings, "key=value key=value", overriding those in Bench.java
#   JVM_OPTS    optional, replaces the heap and collector flags below
#   TMPDIR      optional, where checkpoints and RocksDB files go
set -euo pipefail
[ $# -ge 4 ] || { sed -n '2,/^set /s/^# \{0,1\}//p' "$0" >&2; exit 2; }
: "${JVM_OPTS:=-Xms2g -Xmx2g -Xmn1g -XX:+UseParallelGC -XX:+UseTransparentHugePages}"

here=$(dirname "$0")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# Maven downloads the jars once, into its own cache.
mvn -B -q -f "$here/pom.xml" dependency:build-classpath -Dmdep.outputFile="$work/classpath" &>"$work/log" ||
	{ cat "$work/log" >&2; exit 1; }
classpath=$(<"$work/classpath")
javac -proc:none -cp "$classpath" -d "$work/classes" "$here"/*.java
# shellcheck disable=SC2086
java $JVM_OPTS -Djava.io.tmpdir="$work" \
	--add-opens=java.base/java.{lang,util,nio}=ALL-UNNAMED --add-opens=java.base/sun.nio.ch=ALL-UNNAMED \
	-cp "$classpath:$work/classes" Bench "$@"
