CREATE TABLE customers (id integer PRIMARY KEY, email text NOT NULL);
CREATE TABLE orders (
    id          bigint PRIMARY KEY,
    customer_id integer NOT NULL REFERENCES customers,
    placed_on   date NOT NULL,
    amount      numeric(12, 2) NOT NULL,
    archived    boolean NOT NULL DEFAULT false
);
INSERT INTO customers SELECT n, 'customer' || n || '@example.com' FROM generate_series(1, 1000) n;
INSERT INTO orders SELECT n, 1 + n % 1000, date '2024-01-01' + n / 100, n % 500 + 0.99 FROM generate_series(1, 100000) n;
