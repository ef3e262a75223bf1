-- Queries 3, 5, 7, 8 and 11 of the Nexmark benchmark, over the events of an auction site.

CREATE EXTENSION IF NOT EXISTS flow;

CREATE TABLE person (id bigint, name text, city text, state text, at timestamptz);
CREATE TABLE auction (id bigint, seller bigint, category int, at timestamptz);
CREATE TABLE bid (auction bigint, bidder bigint, price bigint, at timestamptz);

SELECT flow.create_pipeline('nexmark');
SELECT flow.add_source('nexmark', name, from_table => name::regclass, event_time => 'at', out_of_orderness => '4 s')
FROM unnest('{person, auction, bid}'::text[]) name;

-- Query 3: who sells in category 10 from Oregon, Idaho or California?  An auction may come before its seller.
CREATE TABLE sellers (id bigint PRIMARY KEY, person person, waiting bigint[] DEFAULT '{}');
CREATE TABLE local_items (name text, city text, state text, auction bigint);

CREATE FUNCTION suggest(p person, auctions bigint[]) RETURNS void LANGUAGE sql AS $$
    SELECT flow.emit(ROW(p.name, p.city, p.state, auction)) FROM unnest(auctions) auction
    WHERE p.state IN ('OR', 'ID', 'CA') $$;
CREATE FUNCTION join_seller(p person, INOUT s sellers) LANGUAGE plpgsql AS $$
BEGIN
    PERFORM suggest(p, s.waiting);
    s := (s.id, p, '{}'::bigint[]);
END $$;
CREATE FUNCTION join_seller(a auction, INOUT s sellers) LANGUAGE plpgsql AS $$
BEGIN
    IF s.person IS NULL THEN
        s.waiting := s.waiting || a.id;
    ELSE
        PERFORM suggest(s.person, ARRAY[a.id]);
    END IF;
END $$;

SELECT flow.add_computation('nexmark', 'suggest', inputs => '{person}', group_by => '{id}', state => 'sellers',
           on_message => 'join_seller', skip_if => 'category <> 10', outputs => '{local_items}'),
       flow.add_input('nexmark', 'suggest', 'auction', group_by => '{seller}'),
       flow.add_sink('nexmark', 'local_items', to_table => 'local_items');

-- Queries 5 and 7 want all that tie for first place.  With a combine function, this aggregate keeps no others.
CREATE TYPE entry AS (score bigint, auction bigint, bidder bigint);
CREATE FUNCTION higher(a entry[], b entry[]) RETURNS entry[] IMMUTABLE STRICT
    RETURN CASE sign(a[1].score - b[1].score) WHEN 1 THEN a WHEN -1 THEN b ELSE a || b END;
CREATE AGGREGATE highest(entry[]) (sfunc = higher, stype = entry[], combinefunc = higher);

-- Query 5: every 2 s, which auctions have had the most bids in the last 10?
CREATE TABLE hot_items (window_start timestamptz, window_end timestamptz, hottest entry[]);

SELECT flow.add_window('nexmark', 'bid_counts', input => 'bid', group_by => '{auction}',
           aggregates => 'count(*) AS bids', size => '10 s', slide => '2 s'),
       flow.add_window('nexmark', 'hot_items', input => 'bid_counts',
           aggregates => 'highest(ARRAY[(bids, auction, NULL)::entry]) AS hottest', size => '2 s'),
       flow.add_sink('nexmark', 'hot_items', to_table => 'hot_items');

-- Query 7: the highest bids of every 10 s.
CREATE TABLE highest_bids (window_start timestamptz, window_end timestamptz, bids entry[]);

SELECT flow.add_window('nexmark', 'highest_bids', input => 'bid',
           aggregates => 'highest(ARRAY[(price, auction, bidder)::entry]) AS bids', size => '10 s'),
       flow.add_sink('nexmark', 'highest_bids', to_table => 'highest_bids');

-- Query 8: who has opened an auction in the same 10 s as they joined?
CREATE TABLE newcomers (id bigint, starts timestamptz, name text, sells boolean, PRIMARY KEY (id, starts));
CREATE TABLE new_sellers (id bigint, name text, starts timestamptz);

CREATE FUNCTION meet(p person, INOUT s newcomers) LANGUAGE plpgsql AS $$
BEGIN
    s.name := p.name;
    PERFORM flow.add_timer(s.starts + '10 s');
END $$;
CREATE FUNCTION meet(a auction, INOUT s newcomers) LANGUAGE plpgsql AS $$
BEGIN
    s.sells := true;
    PERFORM flow.add_timer(s.starts + '10 s');
END $$;
CREATE FUNCTION part(INOUT s newcomers) LANGUAGE plpgsql AS $$
BEGIN
    PERFORM flow.emit(ROW(s.id, s.name, s.starts)) WHERE s.sells AND s.name IS NOT NULL;
    s := NULL;
END $$;

SELECT flow.add_computation('nexmark', 'meet', inputs => '{person}',
           group_by => ARRAY['id', $$date_bin('10 s', at, '1970-01-01Z')$$],
           state => 'newcomers', on_message => 'meet', on_timer => 'part', outputs => '{new_sellers}'),
       flow.add_input('nexmark', 'meet', 'auction', group_by => ARRAY['seller', $$date_bin('10 s', at, '1970-01-01Z')$$]),
       flow.add_sink('nexmark', 'new_sellers', to_table => 'new_sellers');

-- Query 11: how many bids does each bidder make in a session?
CREATE TABLE user_sessions (bidder bigint, window_start timestamptz, window_end timestamptz, bids bigint);

SELECT flow.add_window('nexmark', 'user_sessions', input => 'bid', group_by => '{bidder}',
           aggregates => 'count(*) AS bids', gap => '10 s'),
       flow.add_sink('nexmark', 'user_sessions', to_table => 'user_sessions');
