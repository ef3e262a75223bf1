#!/usr/bin/env perl
# columns.pl KEY TIME DELIMITER < file
#
# COPY takes columns by position, so this finds them by name.  It writes the row number, key, URL
# and time as plain CSV.
use strict;
use warnings;
use open qw(:std :encoding(UTF-8));
use Encode qw(decode_utf8);
use List::Util qw(any);
use Text::CSV_XS;

my ($key, $time, $delimiter) = map { decode_utf8($_) } @ARGV;
$delimiter = "\t" if $delimiter eq 'tab' || $delimiter eq '\t';

my $reader = Text::CSV_XS->new({ binary => 1, sep => $delimiter, allow_whitespace => 1 })
  or die "DELIMITER cannot be $delimiter.\n";
my $writer = Text::CSV_XS->new({ binary => 1, eol => "\n" });
my $row_number = 0;

sub is_filled
{
	return any { defined && /\S/ } @_;
}

# The next row that is not blank.
sub next_row
{
	while (my $row = $reader->getline(\*STDIN))
	{
		$row_number++;
		die "Row $row_number has NUL bytes. If the file is UTF-16, add ENCODING=UTF-16LE.\n"
		  if any { /\0/ } @$row;
		return $row if is_filled(@$row);
	}
	my ($code, $error) = $reader->error_diag;
	return if $code == 0 || $code == 2012;    # the end of the file
	$row_number++;
	die "Row $row_number is not valid CSV ($error).\n"
	  . "Check its quotes, or name the delimiter, as in DELIMITER=';' or DELIMITER=tab.\n";
}

sub position
{
	my ($header, $name) = @_;
	my @found = grep { lc $header->[$_] eq lc $name } 0 .. $#$header;

	die "The header has more than one column $name. Rename all but one.\n" if @found > 1;
	return $found[0];
}

# Skips any title above the header.
sub find_header
{
	my $first;

	while (my $row = next_row())
	{
		return $row if defined position($row, $key) && defined position($row, $time);
		$first //= join ', ', map { qq("$_") } @$row;
	}
	die "The file is empty.\n" unless defined $first;
	die qq(No header has the columns "$key" and "$time". The first row has: $first\n)
	  . "Name the columns with KEY= and TIME=, or the delimiter, as in DELIMITER=';' or DELIMITER=tab.\n";
}

my $first_character = getc STDIN;
STDIN->ungetc(ord $first_character) if defined $first_character && $first_character ne "\x{FEFF}";

my $header = find_header();
my ($key_at, $url_at, $time_at) = map { position($header, $_) } $key, 'url', $time;
my $clicks = 0;

while (my $row = next_row())
{
	die "Row $row_number has more fields than the header. Quote those that hold the delimiter.\n"
	  if is_filled(@$row[ @$header .. $#$row ]);
	for my $column ($key_at, $time_at)
	{
		die "Row $row_number has no $header->[$column]. Fill it in, or remove the row.\n"
		  unless is_filled($row->[$column]);
	}
	my $url = defined $url_at ? $row->[$url_at] : undef;
	$writer->print(\*STDOUT, [ $row_number, $row->[$key_at], $url, $row->[$time_at] ]);
	$clicks++;
}
die "The file has no rows below its header.\n" unless $clicks;
