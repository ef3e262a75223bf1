# A real Kafka broker on loopback, and Kafka's own Java client to drive it, for the tests in test/kafka.
#
# A record is a hash of key, value, partition, timestamp (in milliseconds) and headers, all optional;
# a plain string stands for a value.  Strings are bytes.  A record with no value is a tombstone.

package FlowKafka;

use strict;
use warnings FATAL => 'all';

use Carp qw(croak);
use File::Basename qw(basename);
use IPC::Open2;
use JSON::PP;
use POSIX qw(WNOHANG _exit);
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Time::HiRes qw(usleep);

my $timeout = $PostgreSQL::Test::Utils::timeout_default;
my @java = (
	qw(java -Xmx512m -Xms32m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -XX:-UsePerfData -cp),
	$ENV{FLOW_KAFKA} // croak 'FLOW_KAFKA is not set: use "make check-kafka"');
my %protocols = (plaintext => 'PLAINTEXT', tls => 'SSL', mtls => 'SSL', sasl => 'SASL_SSL');
my @brokers;

# Starts a broker.  It has more listeners with tls => 1, mtls => 1 (which demands a client certificate)
# and sasl => {user => password} (PLAIN over TLS).  settings => {...} are the broker's own.
sub new
{
	my ($class, %options) = @_;
	my $self = bless { dir => PostgreSQL::Test::Utils::tempdir, owner => $$ }, $class;
	my @listeners = ('plaintext', grep { $options{$_} } qw(tls mtls sasl));

	push @brokers, $self;
	$self->{log} = sprintf '%s/%s_kafka%d.log', $PostgreSQL::Test::Utils::log_path,
	  basename($0, '.pl'), scalar @brokers;
	$self->{ports}{$_} = PostgreSQL::Test::Cluster::get_free_port() for 'controller', @listeners;
	$self->{settings} = {
		listeners => join(',', map { "\U$_\E://" . $self->address($_) } @listeners),
		'listener.security.protocol.map' =>
		  join(',', 'CONTROLLER:PLAINTEXT', map { "\U$_\E:$protocols{$_}" } @listeners),
		@listeners > 1 ? $self->_security_settings($options{sasl} // {}) : (),
		%{ $options{settings} // {} }
	};
	$self->{client} =
	  open2($self->{replies}, $self->{requests}, @java,
		"-Dorg.slf4j.simpleLogger.logFile=$self->{log}.client",
		'Client', $self->address, $timeout);
	$self->start;
	return $self;
}

# Of the plaintext listener, or of 'tls', 'mtls' or 'sasl'.
sub address
{
	my ($self, $listener) = @_;

	return "127.0.0.1:$self->{ports}{ $listener // 'plaintext' }";
}

# The path of ca.crt, client.crt, client.key, or other_ca.crt, which has signed nothing.
# The broker's certificate is for 127.0.0.1 alone, and not for localhost.
sub file
{
	my ($self, $name) = @_;

	return "$self->{dir}/$name";
}

sub _make_certificate
{
	my ($self, $name, @options) = @_;
	my $path = $self->file($name);

	return system_or_bail(
		qw(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2),
		'-subj', "/CN=$name", '-keyout', "$path.key", '-out', "$path.crt", @options);
}

sub _security_settings
{
	my ($self, $passwords) = @_;
	my @signed = (
		'-CA', $self->file('ca.crt'),
		'-CAkey',
		$self->file('ca.key'),
		qw(-addext basicConstraints=CA:FALSE));
	my $users = join ' ', map { qq{user_$_="$passwords->{$_}"} } keys %$passwords;

	$self->_make_certificate($_) for qw(ca other_ca);
	$self->_make_certificate('client', @signed);
	$self->_make_certificate('broker', @signed, qw(-addext subjectAltName=IP:127.0.0.1));
	append_to_file($self->file('broker.pem'), slurp_file($self->file("broker.$_"))) for qw(key crt);
	return (
		'ssl.keystore.type' => 'PEM',
		'ssl.keystore.location' => $self->file('broker.pem'),
		'ssl.truststore.type' => 'PEM',
		'ssl.truststore.location' => $self->file('ca.crt'),
		'listener.name.mtls.ssl.client.auth' => 'required',
		'sasl.enabled.mechanisms' => 'PLAIN',
		'listener.name.sasl.plain.sasl.jaas.config' =>
		  "org.apache.kafka.common.security.plain.PlainLoginModule required $users;");
}

# Starts it again after kill9(), with its ports and data.  Returns when every partition has a leader.
sub start
{
	my ($self) = @_;
	my ($settings, $deadline) = ($self->{settings}, time + $timeout);

	append_to_file($self->{log}, '');
	my $log_start = -s $self->{log};

	$self->{pid} = fork // croak "fork: $!";
	if (!$self->{pid})
	{
		open STDOUT, '>>', $self->{log}
		  and open STDERR, '>&', \*STDOUT
		  and exec @java, 'Broker', $self->{dir}, $self->{owner},
		  @{ $self->{ports} }{qw(plaintext controller)},
		  map { "$_=$settings->{$_}" } keys %$settings;
		_exit(1);
	}
	until (slurp_file($self->{log}, $log_start) =~ /Kafka Server started/)
	{
		delete $self->{pid} if waitpid $self->{pid}, WNOHANG;
		croak "Kafka did not start: see $self->{log}" if !$self->{pid} || time > $deadline;
		usleep(50_000);
	}
	return $self->_ask('await_broker');
}

sub kill9
{
	my ($self) = @_;

	return if !$self->{pid};
	$self->signal('KILL');
	waitpid delete $self->{pid}, 0;
	return;
}

# STOP makes a broker that accepts connections and never answers, until CONT.
sub signal
{
	my ($self, $signal) = @_;

	return kill $signal, $self->{pid};
}

sub _ask
{
	my ($self, $what, %arguments) = @_;

	print { $self->{requests} } JSON::PP->new->ascii->encode({ do => $what, %arguments }), "\n";
	my $reply = decode_json(readline($self->{replies}) // croak 'the Kafka client has exited');

	croak "$what: $reply->{error}" if $reply->{error};
	return $reply->{result};
}

sub create_topic
{
	my ($self, $topic, $partitions, %configs) = @_;

	return $self->_ask(
		'create_topic',
		topic => $topic,
		partitions => $partitions // 1,
		configs => \%configs);
}

# To that many partitions in all.
sub grow_topic
{
	my ($self, $topic, $partitions) = @_;

	return $self->_ask('grow_topic', topic => $topic, partitions => $partitions);
}

sub delete_topic
{
	my ($self, $topic) = @_;

	return $self->_ask('delete_topic', topic => $topic);
}

sub delete_records
{
	my ($self, $topic, $partition, $before) = @_;

	return $self->_ask(
		'delete_records',
		topic => $topic,
		partition => $partition,
		before => $before);
}

# These two return {partition => offset}.
sub end_offsets
{
	my ($self, $topic) = @_;

	return $self->_ask('end_offsets', topic => $topic);
}

sub group_offsets
{
	my ($self, $group, $topic) = @_;

	return $self->_ask('group_offsets', group => $group, topic => $topic);
}

# Returns {transactional id => state}, such as Ongoing or CompleteCommit.
sub transactions
{
	my ($self) = @_;

	return $self->_ask('transactions');
}

# Headers are a hash or, to repeat a name or fix the order, an array of names and values.
sub _to_send
{
	my ($record) = @_;

	return { value => $record } if !ref $record;
	return $record if ref $record->{headers} ne 'HASH';
	return { %$record,
		headers => [ %{ $record->{headers} }{ sort keys %{ $record->{headers} } } ] };
}

sub produce
{
	my ($self, $topic, @records) = @_;

	return $self->produce_in(undef, $topic, @records);
}

# Returns a transaction for produce_in(), which stays open until commit(), abort() or its timeout.
sub begin
{
	my ($self, $timeout_ms) = @_;
	my $transaction = 'test-' . ++$self->{transactions};

	$self->_ask('begin', transaction => $transaction, timeout_ms => $timeout_ms // 900_000);
	return $transaction;
}

sub produce_in
{
	my ($self, $transaction, $topic, @records) = @_;

	return $self->_ask(
		'produce',
		transaction => $transaction,
		topic => $topic,
		records => [ map { _to_send($_) } @records ]);
}

sub commit
{
	my ($self, $transaction) = @_;

	return $self->_ask('commit', transaction => $transaction);
}

sub abort
{
	my ($self, $transaction) = @_;

	return $self->_ask('abort', transaction => $transaction);
}

# Returns all records, with their offsets, by partition and offset.  at_least => N waits for that many;
# isolation => 'read_uncommitted' includes those of open and aborted transactions.
sub consume
{
	my ($self, $topic, %options) = @_;
	my %request = (topic => $topic, isolation => 'read_committed', at_least => 0, %options);

	return @{ $self->_ask('consume', %request) };
}

END
{
	local $? = $?;
	for my $broker (grep { $_->{owner} == $$ } @brokers)
	{
		$broker->kill9;
		kill 'KILL', $broker->{client} and waitpid $broker->{client}, 0 if $broker->{client};
	}
}

1;
