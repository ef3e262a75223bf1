# The files that must repeat the version in flow.control agree with it.
use strict;
use warnings FATAL => 'all';

use JSON::PP;
use PostgreSQL::Test::Utils;
use Test::More;

sub find_in
{
	my ($file, $pattern) = @_;

	return slurp_file($file) =~ $pattern ? $1 : "nothing in $file";
}

my $version = find_in('flow.control', qr/^default_version = '(.*)'/m);
my $meta = decode_json(slurp_file('META.json'));

is($meta->{version}, $version, 'the PGXN distribution');
is($meta->{provides}{flow}{version}, $version, 'the extension in it');
is(find_in('debian/changelog', qr/\((.*?)\)/), $version, 'the Debian package');
is(find_in('sdk/python/pyproject.toml', qr/^version = "(.*)"/m), $version, 'the Python SDK');
is(find_in('CHANGELOG.md', qr/^## (\S+)/m), $version, 'the latest entry of the changelog');

done_testing();
