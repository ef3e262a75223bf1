# Compares what flow gave with what the interpreter does.

package Checker;

use strict;
use warnings FATAL => 'all';

use Exporter 'import';
use Interpreter;

our @EXPORT = qw(first_difference);

# What stands for each key in its timers' ids, which must be the same in all cases.
my %fingerprints;

# A row's position depends on how transactions were joined in the log, and the promises take the
# log as given.  So the first id that shows a position tells it, and all others must agree.
sub parts_of_ids
{
	my ($outcome) = @_;
	my %positions;

	for (map { @{ $outcome->{$_} } } sort grep { /^(calls|dead letters) / } keys %$outcome)
	{
		$positions{$1} //= $2 if m{^\S+ ([ab]\d+)\S* \w+:(\d+)};
		$fingerprints{"key $1"} //= $2 if m{^(\S+) \S+ (?:timers|delayed):\d+/(\w+)};
	}
	return { %positions, %fingerprints };
}

sub misplaced_row
{
	my ($case, $positions) = @_;
	my %last = (a => -1, b => -1);
	my @live = map { @{ $_->{items} } } grep { $_->{write} && !$_->{backfill} } @{ $case->{steps} };

	for my $label (grep { defined $positions->{$_} } map { $_->{label} // () } @live)
	{
		my $source = substr $label, 0, 1;

		return "row $label is not after the row before it in the log"
		  if $positions->{$label} <= $last{$source};
		$last{$source} = $positions->{$label};
	}
	return;
}

sub difference
{
	my ($got, $expected) = @_;
	my (%unmatched, %last, @extra, $disorder);

	push @{ $unmatched{ $expected->[$_]{line} } }, $_ for keys @$expected;
	for my $line (@$got)
	{
		my $place = shift @{ $unmatched{$line} };

		push(@extra, $line), next if !defined $place;
		for my $lane (@{ $expected->[$place]{lanes} })
		{
			$disorder //= "$line\n  should come before\n  $expected->[$last{$lane}]{line}"
			  if $place < ($last{$lane} // 0);
			$last{$lane} = $place;
		}
	}

	my ($missing) = map { $expected->[$_]{line} } sort { $a <=> $b } map { @$_ } values %unmatched;
	return @extra ? "extra    $extra[0]" : $disorder if !defined $missing;

	my ($label) = $missing =~ /(\S*[\/@]\S*|\b[ab]\d+)/;
	my ($instead) = ((grep { $label && index($_, "$label ") >= 0 } @extra), @extra, 'nothing');
	return "expected $missing\n  got      $instead";
}

# Returns '' if there is none.
sub first_difference
{
	my ($case, $outcome) = @_;
	my $given = parts_of_ids($outcome);
	my %unchecked = %$outcome;

	for my $section (interpret($case, $given))
	{
		my ($heading, $expected) = @$section;
		my $difference = difference(delete $unchecked{$heading} // [], $expected);

		return "$heading:\n  $difference" if $difference;
	}
	return misplaced_row($case, $given) // join ', ', map { "unexpected $_" } sort keys %unchecked;
}

1;
