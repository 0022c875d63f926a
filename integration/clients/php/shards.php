<?php

// Stores keys with php-memcached, or counts those that it finds. adopt_test.go has the usage.

declare(strict_types=1);

[, $action, $options, $file] = $argv;
$client = new Memcached();
$client->setOption(Memcached::OPT_POLL_TIMEOUT, 30000);
$client->setOptions(match ($options) {
    'default' => [],
    'binary' => [Memcached::OPT_BINARY_PROTOCOL => true, Memcached::OPT_TCP_NODELAY => true],
    'consistent' => [Memcached::OPT_DISTRIBUTION => Memcached::DISTRIBUTION_CONSISTENT],
    'ketama' => [Memcached::OPT_LIBKETAMA_COMPATIBLE => true],
});
foreach (array_slice($argv, 4) as $server) {
    [$host, $port, $weight] = explode(':', "$server:0");
    $client->addServer($host, (int) $port, (int) $weight);
}

$count = 0;
foreach (file($file, FILE_IGNORE_NEW_LINES) as $i => $key) {
    // The first is compressed.
    $value = ['key' => $key, 'text' => str_repeat('x', $i === 0 ? 50000 : 1)];
    $count += (int) ($action === 'store' ? $client->set($key, $value) : $client->get($key) === $value);
}
echo $count, "\n";
