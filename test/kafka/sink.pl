# The Kafka sink: what it sends, and that read_committed consumers get it once.

use strict;
use warnings FATAL => 'all';

use FlowKafka;
use FlowTest;
use JSON::PP;
use Test::More;

my $kafka = FlowKafka->new(settings => { 'auto.create.topics.enable' => 'true' });
my $node = start_node('sink');
my $wait = "CALL flow.wait('p')";

sub define
{
	my ($topic, $options, $more) = @_;

	return sql(<<~"SQL");
		CREATE EXTENSION flow_kafka;
		CREATE TABLE events (id int, name text, data bytea);
		SELECT flow.create_pipeline('p'), flow.add_source('p', 'events', from_table => 'events'),
			   flow.add_sink('p', 'events', connector => 'kafka', name => 'out' @{[ $more // '' ]},
					options => '{"brokers": "@{[ $kafka->address ]}", "topic": "$topic"}'::jsonb || '{$options}');
		SELECT flow.start_pipeline('p');
		SQL
}

sub ids_in
{
	my ($topic, $count) = @_;

	return join ' ',
	  map { decode_json($_->{value})->{id} } $kafka->consume($topic, at_least => $count);
}

scenario 'a row is a record' => sub {
	$kafka->create_topic($_, 5) for qw(rows java);
	define('rows', '"key": "name"');
	sql("INSERT INTO events SELECT i, 'user ' || i % 20 FROM generate_series(1, 200) i; $wait");

	my @records = $kafka->consume('rows', at_least => 200);
	my (%ids, %partitions);

	push @{ $ids{ $_->{key} } }, decode_json($_->{value})->{id} for @records;
	is( join("\n", map { "$_|@{ $ids{$_} }" } sort keys %ids),
		sql(q{SELECT name, string_agg(id::text, ' ' ORDER BY id) FROM events GROUP BY 1 ORDER BY name COLLATE "C"}
		),
		'in order for each key');
	is(keys %{ { map { $_->{headers}{'flow-message-id'} => 1 } @records } }, 200, 'with its id');

	$kafka->produce('java', map { { key => $_, value => '' } } keys %ids);
	is_deeply(
		{ map { $_->{key} => $_->{partition} } @records },
		{ map { $_->{key} => $_->{partition} } $kafka->consume('java') },
		"in the partition that Java's producer chooses");
};

scenario 'a raw value, and a key of two columns' => sub {
	$kafka->create_topic('raw', 1);
	define('raw', '"key": ["id", "name"], "value": "data"');
	sql("INSERT INTO events VALUES (1, 'a', '\\x00ff'), (2, NULL, NULL), (3, '', ''); $wait");
	is_deeply(
		[ map { [ @$_{qw(key value)} ] } $kafka->consume('raw', at_least => 3) ],
		[
			[ '{"id":1,"name":"a"}', "\x00\xFF" ],
			[ '{"id":2,"name":null}', undef ],
			[ '{"id":3,"name":""}', '' ]
		],
		'NULL is a tombstone');
};

my $noise = "(SELECT string_agg(md5(i::text), '') FROM generate_series(1, %d) i)";

scenario 'records that are too large' => sub {
	$kafka->create_topic('small', 1, 'max.message.bytes' => 10_000);
	define('small', '', ", on_error => 'dead_letter'");
	sql(sprintf
		  "INSERT INTO events VALUES (1, ''), (2, $noise), (3, ''), (4, $noise), (5, ''); $wait",
		1000, 40_000);
	is(ids_in('small', 3), '1 3 5', 'are set aside, for the topic or for the client');
	is( sql("SELECT string_agg(message ->> 'id', ' ' ORDER BY id) FROM flow.dead_letters WHERE error ~ 'too large'"
		),
		'2 4',
		'with the reason');

	sql(qq{SELECT flow.configure('p', '{"on_error": "retry"}', 'out')});
	sql(sprintf "INSERT INTO events VALUES (6, ''), (7, $noise), (8, '')", 1000);
	like(error_of($wait), qr/Kafka refused the message: .*too large/, 'or block the sink');
	is(ids_in('small', 4), '1 3 5 6', 'after those before them');
	sql("SELECT flow.skip_message('p', 'out'); $wait");
	is(ids_in('small', 5), '1 3 5 6 8', 'until they are skipped');
};

scenario 'a crash between the two commits' => sub {
	$kafka->create_topic('once', 1);
	define('once', '');
	sql("INSERT INTO events VALUES (1); $wait");

	# This keeps the sender from deleting the batch.
	sql("SELECT flow.pause_pipeline('p'); CALL flow.wait('p', 'paused')");
	sql("INSERT INTO events VALUES (2), (3); SELECT flow.run_pipeline('p')");
	open_session('BEGIN; SELECT FROM flow.outbox FOR UPDATE');
	sql("SELECT flow.start_pipeline('p')");
	is(ids_in('once', 3), '1 2 3', 'Kafka has the rows');
	is(sql('SELECT backlog FROM flow.outboxes'), 2, 'and PostgreSQL does not know');

	$node->stop('immediate');
	$node->start;
	sql("INSERT INTO events VALUES (4); $wait");
	is(ids_in('once', 4), '1 2 3 4', 'they are not sent again');
	is(sql('SELECT sent, backlog FROM flow.outboxes'), '4|0', 'but counted');
};

scenario 'a topic that does not exist' => sub {
	define('later', '');
	sql('INSERT INTO events VALUES (1)');
	like(error_of($wait), qr/topic "later": Broker: Unknown topic/, 'is an error');
	$kafka->create_topic('later', 1);
	sql($wait);
	is(ids_in('later', 1), 1, 'until it does');
};

done_testing();
