-- Raises an alert for each payment that is at least a card's fifth in ten minutes.

CREATE EXTENSION IF NOT EXISTS flow;

CREATE TABLE payments (payment_id bigint PRIMARY KEY, card text, at timestamptz);
CREATE TABLE cards (card text PRIMARY KEY, recent timestamptz[] DEFAULT '{}');
CREATE TABLE alerts (payment_id bigint, card text, payments int);

CREATE FUNCTION check_velocity(p payments, INOUT s cards) LANGUAGE plpgsql AS $$
DECLARE
    since timestamptz := p.at - (flow.parameters() ->> 'within')::interval;
BEGIN
    s.recent := ARRAY(SELECT at FROM unnest(s.recent) at WHERE at >= since) || p.at;
    IF cardinality(s.recent) >= (flow.parameters() -> 'payments')::int THEN
        PERFORM flow.emit(ROW(p.payment_id, p.card, cardinality(s.recent)));
    END IF;
END $$;

SELECT flow.create_pipeline('card_velocity', parameters => '{"payments": 5, "within": "10 min"}');
SELECT flow.add_source('card_velocity', 'payments', from_table => 'payments',
    event_time => 'at', out_of_orderness => '5 s', idle_timeout => '10 s');

-- state_ttl forgets the cards that are not in use.  Keep it longer than "within".
SELECT flow.add_computation('card_velocity', 'velocity', inputs => '{payments}', group_by => '{card}',
    in_order => true, state => 'cards', state_ttl => '1 hour', on_message => 'check_velocity',
    outputs => '{alerts}');
SELECT flow.add_sink('card_velocity', 'alerts', to_table => 'alerts');
