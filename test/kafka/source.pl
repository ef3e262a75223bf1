# The Kafka source: what it reads, from where, and with what watermark.

use strict;
use warnings FATAL => 'all';

use FlowKafka;
use FlowTest;
use Test::More;

my $kafka = FlowKafka->new;
my $node = start_node('source');
my $wait = "CALL flow.wait('p')";
my $topics = 0;
my $topic;

sub new_topic
{
	my ($partitions) = @_;

	$kafka->create_topic($topic = 'topic' . ++$topics, $partitions);
	return;
}

# Pipeline "p" copies the topic to the table "events".
sub define
{
	my ($columns, $options, $more) = @_;

	return sql(<<~"SQL");
		CREATE EXTENSION flow_kafka;
		CREATE TABLE events ($columns);
		SELECT flow.create_pipeline('p'), flow.add_sink('p', 'events', 'events'),
			   flow.add_source('p', 'events', connector => 'kafka' @{[ $more // '' ]},
					options => '{"brokers": "@{[ $kafka->address ]}", "topic": "$topic"}'::jsonb || '{$options}');
		SELECT flow.start_pipeline('p');
		SQL
}

sub send_ids
{
	my ($partition, @ids) = @_;

	return $kafka->produce($topic,
		map { { partition => $partition, value => qq({"id": $_}) } } @ids);
}

sub ids_are
{
	my ($expected, $name) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return is(sql("$wait; SELECT string_agg(id::text, ' ' ORDER BY id) FROM events"), $expected,
		$name);
}

scenario 'JSON is read as json_populate_record() reads it' => sub {
	my @values = (
		'{"id": 1, "name": "plain", "price": 1.005, "at": "2020-01-01T10:00:00+02:00", "ok": true}',
		qq( { "name" : "\xC3\xA9 \\"\\n\\u00e9\\ud83d\\ude00" , "id" : "2", "unknown": 1e3 }\r\n),
		'{"id": 3, "tags": ["a", null], "extra": {"b": [1]}, "place": {"x": 1}, "unknown": [{}]}',
		'{"id": 4, "extra": "text", "raw": "a\\tb", "tags": "{c}", "name": 5, "ok": null}',
		'{"id": 5, "id": 6, "n\\u0061me": "escaped", "NAME": "other", "extra": 7, "raw": null}',
		'{}');

	new_topic(1);
	$kafka->produce($topic, @values, { key => 'a tombstone' }, "\xEF\xBB\xBF{\"id\": 7}");
	sql('CREATE TYPE place AS (x int); CREATE DOMAIN name_text AS text CHECK (VALUE <> \'\')');
	define(
		'id int, name name_text, price numeric(5, 2), at timestamptz, ok boolean, tags text[],'
		  . ' extra jsonb, raw json, place place',
		'');
	sql($wait);
	same_rows(
		'SELECT e::text FROM events e',
		'SELECT json_populate_record(NULL::events, j::json)::text FROM unnest(ARRAY['
		  . join(',', map { "\$j\$$_\$j\$" } @values, '{"id": 7}') . ']) j',
		'less tombstones and a byte order mark');

	sql('ALTER TABLE events DROP place, ADD more int');
	$kafka->produce($topic, '{"id": 8, "more": 9}');
	is(sql("$wait; SELECT id FROM events WHERE more = 9"), 8, 'also after a change of columns');
};

scenario 'the parts of a record' => sub {
	new_topic(2);
	$kafka->produce(
		$topic,
		{ partition => 1, key => 'k', value => "\x00\xFF", timestamp => 1e12 + 1 },
		{
			partition => 1,
			key => '',
			timestamp => 1e12,
			headers => { a => 'b"', c => "\xFF", d => undef }
		},
		{ partition => 1, value => '', timestamp => 1e12 });
	define('key text, value bytea, headers jsonb, partition int, "offset" bigint, at timestamptz',
		'"format": "raw", "columns": {"timestamp": "at"}');
	is(sql(qq{$wait; SELECT e FROM events e ORDER BY "offset"}), <<~'ROWS' =~ s/\n$//r, 'are raw');
		(k,"\\x00ff",{},1,0,"2001-09-09 01:46:40.001+00")
		("",,"{""a"": ""b\\"""", ""c"": ""\\\\xff"", ""d"": null}",1,1,"2001-09-09 01:46:40+00")
		(,"\\x",{},1,2,"2001-09-09 01:46:40+00")
		ROWS
};

scenario 'tombstones beside JSON' => sub {
	new_topic(1);
	$kafka->produce($topic, { key => 1, value => '{"n": 5, "id": 9}' }, { key => 1 });
	define('id int, n int, gone boolean', '"columns": {"key": "id", "tombstone": "gone"}');
	is(sql("$wait; TABLE events"), "1|5|f\n1||t", 'come if a column marks them');
};

scenario 'a column that gets a part' => sub {
	new_topic(1);
	$kafka->produce(
		$topic,
		map { { key => 1, value => $_ } } '{"id": "x", "n": 1}',
		'{"id": "x", "n": 2, "a": []}', '{}');
	sql('CREATE DOMAIN required AS int NOT NULL');
	define('gone int, id required, n int', '"columns": {"key": "id"}');
	sql("$wait; ALTER TABLE events DROP gone");
	$kafka->produce($topic, { key => 2, value => '{"n": 3, "a": {}}' });
	is(sql("$wait; TABLE events"),
		"1|1\n1|2\n1|\n2|3", 'takes no field, whatever else the value has');
};

scenario 'only committed records are read' => sub {
	new_topic(1);
	define('id int', '"group": "tools"');

	my ($aborted, $open) = ($kafka->begin, $kafka->begin);
	send_ids(0, 1);
	$kafka->produce_in($aborted, $topic, '{"id": 2}');
	$kafka->abort($aborted);
	$kafka->produce_in($open, $topic, '{"id": 3}');
	send_ids(0, 4);
	ids_are('1', 'up to an open transaction');
	$kafka->commit($open);
	await('SELECT count(*) = 3 FROM events');
	ids_are('1 3 4', 'and on when that commits');
	eventually('SELECT position, backlog FROM flow.offsets', '6|0', 'to beyond its marker');

	my $deadline = time + $PostgreSQL::Test::Utils::timeout_default;
	1 until ($kafka->group_offsets('tools', $topic)->{0} // 0) == 6 || time > $deadline;
	is($kafka->group_offsets('tools', $topic)->{0}, 6, 'which the consumer group is told');
};

for my $case (
	[ 'earliest', '1 2 3 4' ],
	[ 'latest', '4' ],
	[ '2030-01-01Z', '4' ],
	[ '2001-09-09 01:46:40.0015Z', '2 3 4' ])
{
	scenario "a start at $case->[0]" => sub {
		new_topic(2);
		$kafka->produce($topic,
			map { { partition => 0, timestamp => 1e12 + $_, value => qq({"id": $_}) } } 1 .. 3);
		define('id int', qq("start": "$case->[0]"));
		sql("$wait; SELECT flow.pause_pipeline('p'); CALL flow.wait('p', 'paused')");
		send_ids(1, 4);
		sql("SELECT flow.start_pipeline('p')");
		ids_are($case->[1], 'counts only for the first start');
	};
}

scenario 'partitions' => sub {
	new_topic(3);
	send_ids($_, $_) for 0 .. 2;
	define('id int', '"partitions": [0, 2], "start": "earliest"');
	ids_are('0 2', 'can be chosen');

	my $redefine = "SELECT flow.add_source('p', 'events', connector => 'kafka', options =>"
	  . " flow.get_spec('p') #> '{sources, events, options}' || ";
	like(error_of(qq{$redefine '{"topic": "other"}')}), qr/has been read/,
		'but the topic is fixed');
	sql(qq{$redefine '{"partitions": [3]}')});
	like(error_of($wait), qr/lacks one of those in option "partitions"/, 'and they must exist');
	sql(qq{$redefine '{"partitions": null, "start": "latest"}')});
	ids_are('0 1 2', 'one that is added is read from its beginning');
	$kafka->grow_topic($topic, 4);
	send_ids(3, 3);
	eventually("SELECT count(*) FROM events", 4, 'and so is a new one, with nobody waiting');
};

scenario 'a finite source, and until_idle' => sub {
	new_topic(3);
	send_ids(1, 1 .. 3);
	define('id int', '', ', finite => true');
	sql("CALL flow.wait('p', 'completed')");
	ids_are('1 2 3', 'it ends where the topic did');

	sql(<<~'SQL');
		TRUNCATE events;
		SELECT flow.reset_pipeline('p', true), flow.add_source('p', 'events', connector => 'kafka',
			options => flow.get_spec('p') #> '{sources, events, options}');
		SQL
	for my $id (4, 5)
	{
		send_ids(2, $id);
		sql("SELECT flow.start_pipeline('p', until_idle => true); CALL flow.wait('p', 'stopped')");
		is(sql('SELECT count(*) FROM events'), $id, 'until_idle reads what is there');
	}
};

scenario 'a record that cannot be read' => sub {
	new_topic(1);
	$kafka->produce($topic, '{"id": 1}', '{"id": 5000000000}', '{"id": 3}');
	define('id int', '');
	like(error_of($wait), qr/offset 1 of partition 0: .*out of range/, 'stops the source');
	is( sql('SELECT computation, message FROM flow.errors'),
		'events|{"id": 5000000000}',
		'and is shown');
	eventually('SELECT id FROM events', 1, 'after those before it');
	sql("SELECT flow.skip_message('p', 'events')");
	ids_are('1 3', 'until it is skipped');

	sql(qq{SELECT flow.configure('p', '{"on_error": "dead_letter"}', 'events')});
	$kafka->produce($topic, "\xFF", '[1]', '', '{"id": 4}', '{"id": 1} x', '{"id"',
		'{"id": "\\u0000"}');
	ids_are('1 3 4', 'or set aside');
	is( sql("SELECT string_agg(message #>> '{}', ' ' ORDER BY id) FROM flow.dead_letters"),
		'{"id": 5000000000} \\xff [1]  {"id": 1} x {"id" {"id": "\\u0000"}',
		'with its value');

	sql("SELECT flow.stop_pipeline('p'); CALL flow.wait('p', 'stopped'); ALTER TABLE events ALTER id TYPE bigint"
	);
	is(sql("SELECT flow.redrive('p', 'events')"), 7, 'a redrive');
	sql("SELECT flow.start_pipeline('p')");
	ids_are('1 3 4 5000000000', 'reads it again');
	is(sql('SELECT count(*), bool_or(redriving) FROM flow.dead_letters'),
		'6|f', 'and keeps what still fails');
};

scenario 'records that the broker has dropped' => sub {
	new_topic(1);
	send_ids(0, 1);
	define('id int', '', ", on_error => 'dead_letter'");
	sql("$wait; SELECT flow.pause_pipeline('p'); CALL flow.wait('p', 'paused')");
	send_ids(0, 2 .. 4);
	$kafka->delete_records($topic, 0, 3);
	sql("SELECT flow.start_pipeline('p')");
	like(error_of($wait), qr/partition 0 no longer has offset 1: it now begins at 3/,
		'are an error');
	sql("SELECT flow.skip_message('p', 'events')");
	ids_are('1 4', 'until the user gives them up');
	is(sql('SELECT message_id, is_final FROM flow.dead_letters'), '0/1|t', 'which is recorded');
};

scenario 'a topic that is made anew' => sub {
	my $pause = "SELECT flow.pause_pipeline('p'); CALL flow.wait('p', 'paused')";

	new_topic(1);
	send_ids(0, 1, 2);
	define('id int', '');
	sql("$wait; $pause");
	$kafka->delete_topic($topic);
	$kafka->create_topic($topic, 1);
	like(error_of("SELECT flow.start_pipeline('p'); $wait"), qr/made anew/, 'is an error');
	sql($pause);
	send_ids(0, 3 .. 5);
	like(error_of("SELECT flow.start_pipeline('p'); $wait"),
		qr/made anew/, 'also once it has grown');
	sql("SELECT flow.skip_message('p', 'events')");
	ids_are('1 2 3 4 5', 'and is then read from its beginning');
};

scenario "a change of a server's topic" => sub {
	new_topic(1);
	send_ids(0, 1);
	sql(<<~"SQL");
		CREATE EXTENSION flow_kafka;
		CREATE SERVER k FOREIGN DATA WRAPPER flow_kafka OPTIONS (brokers '@{[ $kafka->address ]}', topic '$topic');
		CREATE TABLE events (id int);
		SELECT flow.create_pipeline('p'), flow.add_sink('p', 'events', 'events'),
			   flow.add_source('p', 'events', connector => 'kafka', options => '{"server": "k"}');
		SELECT flow.start_pipeline('p');
		$wait
		SQL
	new_topic(1);
	send_ids(0, 2, 3);
	sql("ALTER SERVER k OPTIONS (SET topic '$topic')");
	like(error_of($wait), qr/its server now has topic $topic/, 'is an error');
	sql(<<~'SQL');
		SELECT flow.pause_pipeline('p');
		CALL flow.wait('p', 'paused');
		TRUNCATE events;
		SELECT flow.reset_pipeline('p', true), flow.start_pipeline('p');
		SQL
	ids_are('2 3', 'until a reset');
};

scenario 'a topic that does not exist' => sub {
	$topic = 'later';
	define('id int', '');
	like(error_of($wait), qr/topic "later": Broker: Unknown topic/, 'is an error');
	$kafka->create_topic($topic, 1);
	send_ids(0, 1);
	ids_are('1', 'until it does');
	is(sql('SELECT count(*) FROM flow.errors'), 0, 'and no longer');
};

sub send_minutes
{
	my ($partition, @minutes) = @_;

	return $kafka->produce($topic,
		map { { partition => $partition, value => qq({"minute": $_}) } } @minutes);
}

sub define_hours
{
	my ($more) = @_;

	define('minute int', '',
		", event_time => 'to_timestamp(minute * 60)', out_of_orderness => '0' $more");
	return sql(<<~'SQL');
		CREATE TABLE hours (window_start timestamptz, window_end timestamptz, n bigint);
		SELECT flow.add_window('p', 'hours', 'events', aggregates => 'count(*) AS n', size => '1 h'),
			   flow.add_sink('p', 'hours', 'hours');
		SQL
}

my $hours =
  "SELECT string_agg(n::text, ' ' ORDER BY window_start), (SELECT count(*) FROM flow.dead_letters) FROM hours";

scenario 'the watermark follows the slowest partition' => sub {
	new_topic(2);
	define_hours(", idle_timeout => '1 h'");
	send_minutes(0, 0 .. 239);
	is(sql("$wait; $hours"), '|0', 'one with no record holds it');
	send_minutes(1, 0 .. 129);
	is(sql("$wait; $hours"), '120 120|0', 'so the records of one that is behind are not late');
	like(sql("SELECT flow.explain('p')"), qr/Partition 1 is behind the others/, 'as explain says');

	sql("SELECT flow.pause_pipeline('p'); CALL flow.wait('p', 'paused')");
	send_minutes(1, 130 .. 239);
	sql("SELECT flow.advance_watermark('p', 'events', to_timestamp(240 * 60)), flow.start_pipeline('p')"
	);
	is(sql("$wait; $hours"), '120 120 120 120|0', 'a declared watermark comes after the records');
};

scenario 'a silent partition follows the others' => sub {
	new_topic(3);
	define_hours(", idle_timeout => '300 ms'");
	send_minutes(1, 0 .. 130);
	eventually($hours, '60 60|0', 'after idle_timeout');
	await("SELECT watermark >= to_timestamp(130 * 60) FROM flow.sources");
	is(sql("SELECT watermark < to_timestamp(180 * 60) FROM flow.sources"), 't', 'and no further');
};

scenario 'a partition with an open transaction is not silent' => sub {
	my $newest = 'SELECT extract(epoch FROM newest_event_time) FROM flow.offsets WHERE partition =';
	my $transaction = $kafka->begin;

	new_topic(3);
	$kafka->produce_in($transaction, $topic, { partition => 0, value => '{"minute": 1}' });
	define_hours(", idle_timeout => '300 ms'");
	sql($wait);
	send_minutes(1, 100);
	await("SELECT ($newest 2) = 100 * 60");
	is(sql("SELECT ($newest 0) > 0 IS TRUE"), 'f', 'while an empty one follows the others');
	$kafka->abort($transaction);
};

scenario 'an idle source writes nothing' => sub {
	new_topic(1);
	send_ids(0, 1);
	define('id int', '',
		", event_time => 'to_timestamp(id)', out_of_orderness => '0', idle_timeout => '100 ms'");
	sql($wait);

	my $next_xid = 'SELECT pg_snapshot_xmax(pg_current_snapshot())';
	my $before = sql($next_xid);

	await("SELECT clock_timestamp() > '" . sql("SELECT now() + '2 s'") . "'");
	cmp_ok(sql($next_xid) - $before, '<', 8, 'through twenty surveys');
};

done_testing();
