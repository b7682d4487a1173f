-- The database of scripts/demo, in MySQL's SQL.
CREATE DATABASE shop;
USE shop;

CREATE TABLE customers (
  id INT PRIMARY KEY,
  name VARCHAR(40) NOT NULL,
  country CHAR(2) NOT NULL COMMENT 'ISO 3166'
);
INSERT INTO customers VALUES (1, 'Lumen Books', 'DE'), (2, '青山茶社', 'CN'), (3, 'Café Azul', 'BR'), (4, 'Nordhavn Cykler', 'DK');

CREATE TABLE orders (
  id BIGINT AUTO_INCREMENT PRIMARY KEY,
  customer_id INT NOT NULL,
  status ENUM('new', 'paid', 'shipped') NOT NULL DEFAULT 'new',
  total DECIMAL(10, 2) NOT NULL COMMENT 'In euros',
  placed DATETIME NOT NULL DEFAULT CURRENT_TIMESTAMP,
  KEY (customer_id)
) COMMENT 'One row for each order';
INSERT INTO orders (customer_id, status, total, placed)
WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 1000)
SELECT 1 + n % 4, 1 + n % 3, 5 + n * 37 % 20000 / 100, '2026-01-01' + INTERVAL n * 7 HOUR FROM numbers;

CREATE VIEW open_orders AS SELECT * FROM orders WHERE status <> 'shipped';

-- Two shards, of which the newer has a column more.
CREATE TABLE visits_2025 (id INT PRIMARY KEY, page VARCHAR(40));
CREATE TABLE visits_2026 (id BIGINT PRIMARY KEY, page VARCHAR(40), referrer VARCHAR(40));
INSERT INTO visits_2025 VALUES (1, '/'), (2, '/cart');
INSERT INTO visits_2026 VALUES (1, '/sale', 'newsletter');
