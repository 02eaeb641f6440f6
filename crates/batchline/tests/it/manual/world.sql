-- What the manual's examples take for granted.
DROP SCHEMA IF EXISTS public, sales CASCADE;
CREATE SCHEMA public;
CREATE SCHEMA sales;

CREATE TABLE payments (
    id bigint, customer text, amount numeric(12, 2), status text, currency text, paid_at timestamptz,
    quantity integer, store_id integer, day date, account text, cost numeric(12, 2), shop text
);
CREATE TABLE settlements (LIKE payments, fee numeric(12, 2));
CREATE TABLE sales.settlements (LIKE settlements);
CREATE TABLE order_lines (LIKE payments);
INSERT INTO payments VALUES (1, 'Ada', 10.50, 'paid', 'eur', '2026-01-01 10:00Z', 2, 7, '2026-01-01', 'cash', 1.25, 'a');

CREATE TABLE orders (id bigint, customer text, net numeric, tax numeric, total numeric);
INSERT INTO orders VALUES (9, 'Ada', 10, 2, NULL);
CREATE TABLE reviews (day date, skipped bigint, fees numeric);
CREATE TABLE stores AS SELECT 7 AS id, 'north' AS region, 0.02 AS rate;
CREATE TABLE accounts AS SELECT 'cash' AS name, 100.00 AS balance, NULL::date AS settled;
CREATE PROCEDURE roll_up_orders() LANGUAGE sql AS 'SELECT';
CREATE PROCEDURE refresh_rates() LANGUAGE sql AS 'SELECT';
CREATE PROCEDURE report() LANGUAGE sql AS 'SELECT';
