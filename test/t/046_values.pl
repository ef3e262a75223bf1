# Values of every type, size and encoding come through capture, logs, states, sinks and a restore.

use strict;
use warnings FATAL => 'all';

use FlowTest;
use PostgreSQL::Test::Utils;
use Test::More;

my $node = start_node('values');
my $dump = PostgreSQL::Test::Utils::tempdir . '/dump';

local $ENV{PGCLIENTENCODING} = 'UTF8';

# Each row of "thïngs" becomes a state, and is sent on to a second stage when its timer fires.
sub define
{
	my ($columns) = @_;

	return sql(<<~"SQL");
		CREATE TABLE "thïngs" ("Këy" text PRIMARY KEY, gone int, at timestamptz, $columns);
		ALTER TABLE "thïngs" DROP gone;
		CREATE TABLE "stätes" (LIKE "thïngs" INCLUDING INDEXES);
		CREATE TABLE copies (LIKE "thïngs");
		CREATE FUNCTION "këep"(m "thïngs", INOUT s "stätes") LANGUAGE plpgsql AS \$\$
		BEGIN
			PERFORM flow.fail_message('not yet') WHERE m."Këy" = 'é2' AND NOT flow.parameters() ? 'mended';
			s := m;
			PERFORM flow.set_timer('2030-01-01');
		END \$\$;
		CREATE FUNCTION send(INOUT s "stätes") LANGUAGE plpgsql AS \$\$ BEGIN PERFORM flow.emit(s); END \$\$;
		SELECT flow.create_pipeline('pïpe'), flow.add_stream('pïpe', 'sënt', '"thïngs"'),
			flow.add_source('pïpe', 'ïn', from_table => '"thïngs"', event_time => 'at', out_of_orderness => '0'),
			flow.add_computation('pïpe', 'këep', '{ïn}', ARRAY['"Këy"'], '{sënt}', state => '"stätes"',
				on_message => '"këep"', on_timer => 'send', partitions => 4),
			flow.add_computation('pïpe', 'copy', '{sënt}', outputs => '{copies}'),
			flow.add_sink('pïpe', 'copies', 'copies'), flow.run_pipeline('pïpe');
		SQL
}

sub add
{
	my ($first, $last, $values) = @_;

	return sql(
		qq{INSERT INTO "thïngs" SELECT 'é' || i, '2020-01-01', $values FROM generate_series($first, $last) i}
	);
}

sub restore
{
	my ($encoding, @options) = @_;

	sql(<<~"SQL");
		DROP DATABASE IF EXISTS restored WITH (FORCE);
		CREATE DATABASE restored TEMPLATE template0 ENCODING '$encoding' LOCALE 'C';
		SQL
	command_ok(
		[
			qw(pg_dump --format=custom --compress=0), "--file=$dump",
			$node->connstr($ENV{PGDATABASE})
		],
		'pg_dump');
	command_ok(
		[
			qw(pg_restore --exit-on-error), @options,
			'--dbname=' . $node->connstr('restored'), $dump
		],
		'pg_restore');
	return;
}

# At the dump some rows are states with timers, one is a dead letter, and the others are a backlog.
sub goes_through
{
	my ($columns, $values, $rows, $encoding) = @_;

	define($columns);
	add(1, $rows, $values);
	sql("SELECT flow.run_pipeline('pïpe')");
	add($rows + 1, $rows * 2 - 1, $values);
	restore($encoding // 'UTF8', qw(--no-owner --no-privileges));

	local $ENV{PGDATABASE} = 'restored';
	sql(<<~'SQL');
		SELECT flow.configure('pïpe', '{"parameters": {"mended": true}}'), flow.redrive('pïpe'),
			flow.advance_watermark('pïpe', 'ïn', '2031-01-01'), flow.start_pipeline('pïpe');
		CALL flow.wait('pïpe', timeout => '1 hour');
		SQL
	same_rows(
		"SELECT md5(r::text) FROM $_ r",
		'SELECT md5(r::text) FROM "thïngs" r',
		"$_ has the values") for '"stätes"', 'copies';
	is(sql('SELECT count(*) FROM flow.timers'), 0, 'no timer is left');
	return;
}

my %samples = (
	aclitem => '=r/' . getpwuid($>),
	bit => '1',
	bool => 't',
	box => '(1,1),(0,0)',
	bpchar => 'é ',
	bytea => '\x00ff',
	char => 'c',
	cid => '1',
	cidr => '10/8',
	circle => '<(0,0),1>',
	date => '-infinity',
	datemultirange => '{[2020-01-01,)}',
	daterange => 'empty',
	float4 => 'NaN',
	float8 => '0.30000000000000004',
	inet => '::1/64',
	int2 => '-1',
	int2vector => '1 2',
	int4 => '-1',
	int4multirange => '{[1,2),[4,5)}',
	int4range => '[1,5)',
	int8 => '-9223372036854775808',
	int8multirange => '{}',
	int8range => '(,)',
	interval => '1 mon -1 us',
	json => '{"a":  "\u0000"}',
	jsonb => 'null',
	jsonpath => '$.a[*] ? (@ > 1)',
	line => '{1,2,3}',
	lseg => '[(0,0),(1,1)]',
	macaddr => '08:00:2b:01:02:03',
	macaddr8 => '08:00:2b:01:02:03:04:05',
	money => '-1.5',
	name => 'é',
	numeric => '1.500',
	nummultirange => '{[1.0,2]}',
	numrange => '(1.0,2]',
	oid => '4294967295',
	oidvector => '1 2',
	path => '[(0,0),(1,1)]',
	pg_lsn => 'A/B',
	pg_snapshot => '10:20:15',
	point => '(-0,1e300)',
	polygon => '((0,0),(1,1),(1,0))',
	refcursor => 'c',
	regclass => 'copies',
	regcollation => '"C"',
	regconfig => 'simple',
	regdictionary => 'simple',
	regnamespace => 'public',
	regoper => '||/',
	regoperator => '+(int,int)',
	regproc => 'now',
	regprocedure => 'abs(int)',
	regrole => 'pg_monitor',
	regtype => 'mood',
	text => 'é\\"{,}',
	tid => '(1,2)',
	time => '24:00',
	timestamp => '4713-01-01 BC',
	timestamptz => '2020-01-01 00:00:00.000001+05',
	timetz => '12:00+03',
	tsmultirange => '{}',
	tsquery => 'a & !b',
	tsrange => '[2020-01-01,infinity]',
	tstzmultirange => '{(,)}',
	tstzrange => '[2020-01-01,)',
	tsvector => 'a:1A b',
	txid_snapshot => '10:20:15',
	uuid => 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11',
	varbit => '101',
	varchar => '',
	xid => '7',
	xid8 => '7',
	xml => '<a>é</a>');

scenario 'every built-in type, and arrays, enums, domains, composites and ranges' => sub {
	my @built_in = split /\n/, sql(<<~'SQL');
		SELECT typname FROM pg_type
		WHERE typnamespace = 'pg_catalog'::regnamespace AND typtype IN ('b', 'r', 'm') AND typarray <> 0
		  AND typname <> 'gtsvector' AND (typname <> 'xml' OR EXISTS (SELECT FROM pg_config WHERE setting ~ 'libxml'))
		ORDER BY 1
		SQL
	my %own = (
		mood => 'gläd',
		pair => '(1,"")',
		positive => '1',
		tags => '[0:1]={a,NULL}',
		moods => '[sad,)');
	my %values = (%samples, %own);
	my %names = ((map { $_ => qq{pg_catalog."$_"} } @built_in), map { $_ => $_ } keys %own);
	my @types = sort keys %names;

	is(join(' ', grep { !exists $samples{$_} } @built_in), '', 'each has a sample');
	sql(<<~'SQL');
		CREATE TYPE mood AS ENUM ('sad', 'gläd');
		CREATE TYPE pair AS (n int, label text);
		CREATE DOMAIN positive AS int CHECK (VALUE > 0);
		CREATE DOMAIN tags AS text[];
		CREATE TYPE moods AS RANGE (subtype = mood);
		SQL
	goes_through(
		join(', ', map { qq{"$_" $names{$_}, "$_ array" $names{$_}\[]} } @types),
		join(
			', ',
			map {
				"'$values{$_}'::$names{$_}, CASE WHEN i % 2 = 0 THEN array_fill('$values{$_}'::$names{$_}, '{2}') END"
			} @types),
		6);
};

my $megabytes = is_thorough() ? 100 : 10;

scenario "values of $megabytes MB" => sub {
	goes_through('big text',
		"CASE WHEN i > 1 THEN repeat(md5(i::text), $megabytes * 1024 * 1024 / 32) END", 2);
};

scenario '1,600 columns' => sub {
	goes_through(join(', ', map { "c$_ int2" } 4 .. 1600),
		join(', ', map { "i + $_" } 4 .. 1600), 6);
};

scenario 'into another encoding' => sub {
	goes_through('word text', "'ñ' || i", 100, 'LATIN1');
};

scenario 'a dump in mid-stream is refused in another encoding' => sub {
	define('n int');
	sql(q{ALTER TABLE "stätes" ADD CHECK (n <> 50); SELECT flow.start_pipeline('pïpe')});
	add(1, 100, 'i');
	await('SELECT count(*) > 0 AND (SELECT count(*) > 50 FROM "stätes") FROM flow.errors');
	restore('LATIN1');

	local $ENV{PGDATABASE} = 'restored';
	like(
		error_of("SELECT flow.start_pipeline('pïpe')"),
		qr/another encoding/,
		'as keys would change partitions');
	is(error_of('DROP EXTENSION flow CASCADE; DROP SCHEMA flow'),
		'', 'the extension takes all its tables along');
};

done_testing();
