# pg_dump carries a graph with a backlog between its stages, and partitions that have just changed.

use strict;
use warnings FATAL => 'all';

use FlowTest;
use PostgreSQL::Test::Utils;
use Test::More;

my $node = start_node('graph_dump');

scenario 'with a stuck second stage' => sub {
	my $dump = PostgreSQL::Test::Utils::tempdir . '/dump';

	define_sessions();
	sql(<<~'SQL');
		CREATE FUNCTION same(c clicks) RETURNS clicks RETURN c;
		SELECT flow.add_stream('sessions', 'shuffled', 'clicks'), flow.add_stream('sessions', 'mapped', 'clicks'),
			flow.add_throttler('sessions', 'wide', rate => 1e6),
			flow.add_computation('sessions', 'shuffle', '{clicks}', '{id}', '{shuffled}', throttler => 'wide'),
			flow.add_computation('sessions', 'map', '{shuffled}', outputs => '{mapped}', on_message => 'same',
				mode => 'swift'),
			flow.add_computation('sessions', 'sessionize', '{mapped}', '{user_id}', '{sessions}', in_order => true,
				state => 'open_sessions', on_message => 'on_click', on_timer => 'on_silence'),
			flow.start_pipeline('sessions');
		SQL
	start_writers();
	await('SELECT count(*) > 0 FROM sessions');
	sql('ALTER TABLE sessions ADD CONSTRAINT shut CHECK (user_id % 20 <> 0) NOT VALID');
	await('SELECT count(*) > 0 FROM flow.errors');
	await_writes(100);
	sql(q{SELECT flow.configure('sessions', '{"partitions": 3}', 'sessionize')});
	command_ok([ 'pg_dump', '--format=custom', "--file=$dump", $node->connstr($ENV{PGDATABASE}) ],
		'pg_dump');
	is(stop_writers(), '', 'no writer fails');

	my $spec = sql("SELECT flow.get_spec('sessions')");
	sql("SELECT flow.drop_pipeline('sessions'); CREATE DATABASE restored");
	command_ok(
		[
			qw(pg_restore --exit-on-error --jobs=2), '--dbname=' . $node->connstr('restored'),
			$dump
		],
		'pg_restore');

	local $ENV{PGDATABASE} = 'restored';
	is(sql("SELECT flow.pipeline_state('sessions'), flow.get_spec('sessions')"),
		"paused|$spec", 'it is paused, with the same spec');
	cmp_ok(sql("SELECT backlog FROM flow.computations WHERE computation = 'sessionize'"),
		'>', 0, 'the second stage has a backlog');

	sql("ALTER TABLE sessions DROP CONSTRAINT shut; SELECT flow.start_pipeline('sessions')");
	start_writers();
	is(stop_writers(), '', 'no writer fails');
	sessions_are_right('restored');
};

scenario 'a sliced backlog is restored in another encoding' => sub {
	my $latin = "$ENV{PGDATABASE}_latin";

	sql(<<~'SQL');
		CREATE TABLE words (word text);
		CREATE TABLE copies (LIKE words);
		SELECT flow.create_pipeline('p'), flow.add_source('p', 'words', from_table => 'words'),
			flow.add_computation('p', 'copy', '{words}', '{word}', '{copies}', partitions => 6),
			flow.add_sink('p', 'copies', to_table => 'copies'), flow.run_pipeline('p');
		INSERT INTO words SELECT U&'\00E9' || i % 997 FROM generate_series(1, 10000) i;
		SQL
	sql("CREATE DATABASE $latin TEMPLATE template0 ENCODING 'LATIN1' LOCALE 'C'");
	my ($dump) = run_command([ 'pg_dump', $node->connstr($ENV{PGDATABASE}) ]);

	local $ENV{PGDATABASE} = $latin;
	sql($dump);
	sql("SELECT flow.run_pipeline('p')");
	same_rows('TABLE copies', 'TABLE words',
		'every row is delivered, though its key has a new hash');
};

done_testing();
