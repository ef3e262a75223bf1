# The Go SDK: the scenarios that all SDKs share, and its own.

use strict;
use warnings FATAL => 'all';

use FlowCompanion;
use FlowTest;
use PostgreSQL::Test::Utils;
use Test::More;

my $companion = "$ENV{FLOW_GO}/companion";
my $node = start_companion_node('go');

check_word_count("$ENV{FLOW_GO}/word_count");
check_wait_click_join("$ENV{FLOW_GO}/wait_click_join");
check_url_downloader("$ENV{FLOW_GO}/url_downloader");
check_sessions($companion, 'sessions', 'sessionize');
check_script($companion, 'script', 'interpret');

companion_scenario 'types' => sub {
	sql(<<~'SQL');
		\i test/sdk/go/types.sql
		ALTER DATABASE :"DBNAME" SET DateStyle = German;
		ALTER DATABASE :"DBNAME" SET IntervalStyle = iso_8601;
		SQL
	start_companion($companion, 'types', 'typed', 'dynamic');
	await_pipeline('types');
	for my $name (qw(typed dynamic))
	{
		my $originals = 'SELECT t::text FROM originals t';

		same_rows("SELECT t::text FROM ${name}_copies t", $originals, "$name rows survive");
		same_rows(
			"SELECT t::text FROM ${name}_states t",
			"$originals WHERE id <> 3",
			'and so do states, but for the one that only has NULLs and so did not change');
	}
};

companion_scenario 'sources, changes, timer streams and visits' => sub {
	my $reports = sub {
		"SELECT string_agg(n || detail, ' ' ORDER BY n, detail) FROM reports WHERE stream = '$_[0]'";
	};

	sql('\i test/sdk/go/features.sql');
	start_companion($companion, 'features', 'filter', 'describe');
	eventually($reports->('soon'), '2[2] 4[4]', 'a named timer stream fires');
	is(sql($reports->('even')), '2[2 false true] 4[4 false true]', 'messages have their facts');
	is(sql("SELECT bool_and(id LIKE '%n' || n) FROM reports WHERE stream = 'even'"),
		't', 'and their suffixes');
	is(sql("SELECT message ->> 'n', error FROM flow.dead_letters"),
		'13|unlucky', 'a batch function sets one message aside');
	eventually(
		"SELECT count(DISTINCT n) FROM reports WHERE stream = 'visits' AND detail = '[true]'",
		2, 'states are visited');

	await_pipeline('features');
	sql("INSERT INTO accounts VALUES (7, 'old')");
	await_pipeline('features');
	sql(<<~'SQL');
		SELECT flow.configure('features', '{"parameters": {"greeting": "hi"}}');
		UPDATE accounts SET name = 'new';
		DELETE FROM accounts;
		SQL
	await_pipeline('features');
	is( sql($reports->('accounts')),
		'7[hello insert none 99 99 true] 7[hi delete none 99 99 true] 7[hi update old 99 99 true]',
		'changes, new parameters, and the watermark of a row that went nowhere');
};

companion_scenario 'errors and SQL' => sub {
	sql(<<~'SQL');
		\i test/sdk/go/errors.sql
		INSERT INTO actions (action) VALUES ('first'), ('panic'), ('ignore error'), ('fetch after error'),
			('recover'), ('slow'), ('query'), ('no column'), (NULL), ('break constraint'), ('last');
		SELECT flow.start_pipeline('errors');
		SQL
	my $running = start_companion($companion, 'errors', 'act');
	await_pipeline('errors');
	is( sql('SELECT seen FROM histories'),
		'{first,recover,slow,query,last}',
		'failures leave no state');
	is( sql("SELECT string_agg(note, ',' ORDER BY note) FROM notes"),
		'2 true,4 true,first,last,query,recover,slow',
		'and no SQL');

	my %reasons = (
		'panic' => 'panic: on purpose.*errors.go',
		'ignore error' => 'not-null',
		'fetch after error' => 'division by zero',
		'no column' => 'input "actions" has no column "missing"',
		'' => 'column "action": it is NULL',
		'break constraint' => 'check constraint');
	like(
		sql("SELECT error FROM flow.dead_letters WHERE coalesce(message ->> 'action', '') = '$_'"),
		qr/$reasons{$_}/s, "the dead letter of '$_' says why") for sort keys %reasons;

	sql("INSERT INTO actions (action) VALUES ('hang')");
	await("SELECT count(*) = 1 FROM pg_locks WHERE locktype = 'advisory' AND objid = 7");
	is(end_companion($running, 'TERM'), 0, 'SIGTERM ends a handler that hangs');
	is(sql('SELECT (SELECT count(*) FROM flow.dead_letters), count(*) FROM notes'),
		'6|7', 'which is neither a dead letter nor done');

	local @ENV{qw(PGHOST PGPORT)} = ($node->host, $node->port);
	command_fails_like(
		[ $companion, 'errors', 'typed' ],
		qr/unknown computation: .*"typed"/,
		'an unknown computation');
	sql("SELECT flow.add_computation('errors', 'filter', inputs => '{actions}', companion => true)"
	);
	command_fails_like([ $companion, 'errors', 'filter' ], qr/is not one/, 'one of the wrong kind');
};

done_testing();
