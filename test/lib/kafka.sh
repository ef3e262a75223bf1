# shellcheck shell=bash
# Apache Kafka, from Maven Central, with the programs in test/kafka/java.  It is kept in .cache/.

: "${top:?}" "${sandbox:?}"

need_kafka() {
	need default-jdk-headless javac --release 17 -version
	need maven has mvn
	need kcat has kcat
	need openssl has openssl
}

# Points FLOW_KAFKA at a class path that the server's user can read.
install_kafka() {
	local source=$top/test/kafka/java jars

	jars=$top/.cache/kafka-$(cat "$source"/{pom.xml,*.java} | cksum | cut -d' ' -f1)
	if [[ ! -d $jars ]]; then
		echo 'Fetching Apache Kafka'
		quietly mvn -B -q -f "$source/pom.xml" dependency:copy-dependencies -DoutputDirectory="$sandbox/jars"
		quietly javac -proc:none -cp "$sandbox/jars/*" -d "$sandbox/classes" "$source"/*.java
		jar --create --file "$sandbox/jars/flow.jar" -C "$sandbox/classes" .
		mkdir -p "$top/.cache"
		mv -T "$sandbox/jars" "$jars"
	fi
	cp -R "$jars" "$sandbox/kafka"
	chmod -R a+rX "$sandbox/kafka"
	export FLOW_KAFKA="$sandbox/kafka/*"
}

# Prints a port on loopback that nothing listens on, below those that connections are given.
free_port() {
	perl -MIO::Socket::INET -e '
		$port = 20000 + int rand 10000 until $port && IO::Socket::INET->new(LocalAddr => "127.0.0.1:$port");
		print $port'
}

# Sets kafka_brokers.  The broker ends with this shell at the latest.
start_kafka() {
	local port controller_port

	port=$(free_port)
	until controller_port=$(free_port) && ((controller_port != port)); do :; done
	kafka_brokers=127.0.0.1:$port
	mkdir "$sandbox/broker"
	java -Xmx1g -XX:+UseParallelGC -cp "$FLOW_KAFKA" Broker "$sandbox/broker" $$ "$port" "$controller_port" \
		&>"$sandbox/broker/log" &
	kafka_pid=$!
	until grep -sq 'Kafka Server started' "$sandbox/broker/log"; do
		kill -0 "$kafka_pid" 2>/dev/null || die "$(tail -n 30 "$sandbox/broker/log")"
		sleep 0.1
	done
}

stop_kafka() {
	kill -KILL "$kafka_pid"
	wait "$kafka_pid" 2>/dev/null || true
	rm -rf "$sandbox/broker"
}

# ask_kafka REQUEST: prints the result of one of Client.java's requests.
ask_kafka() {
	local reply

	reply=$(java -Dorg.slf4j.simpleLogger.defaultLogLevel=error -cp "$FLOW_KAFKA" Client "$kafka_brokers" 60 <<<"$1")
	[[ $reply == '{"result":'* ]] || die "Kafka answered $1 with $reply"
	echo "${reply:10:-1}"
}
