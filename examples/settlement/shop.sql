CREATE TABLE payments (reference text PRIMARY KEY, day date NOT NULL, amount numeric(12, 2) NOT NULL);

CREATE TABLE bank_lines (
    day       date,
    reference text,
    amount    numeric(12, 2) NOT NULL,
    PRIMARY KEY (day, reference)
);

CREATE TABLE differences (
    day       date,
    reference text,
    ours      numeric(12, 2),
    theirs    numeric(12, 2),
    PRIMARY KEY (day, reference)
);

INSERT INTO payments VALUES
    ('PAY-1001', '2026-01-02', 120.00),
    ('PAY-1002', '2026-01-02', 45.50),
    ('PAY-1003', '2026-01-02', 99.90),
    ('PAY-1004', '2026-01-02', 15.00),
    ('PAY-1005', '2026-01-02', 2500.00),
    ('PAY-1006', '2026-01-03', 30.00);
