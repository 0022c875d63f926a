# frozen_string_literal: true

# Stores keys with Dalli, or counts those that it finds. adopt_test.go has the usage.
require 'dalli'

action, _options, file, *servers = ARGV
client = Dalli::Client.new(servers, socket_timeout: 30, failover: false)
values = File.readlines(file, chomp: true, encoding: 'UTF-8').each_with_index.to_h do |key, i|
  [key, { key: key, text: 'x' * (i.zero? ? 50_000 : 1) }] # the first is compressed
end
if action == 'store'
  puts(values.count { |key, value| client.set(key, value) })
else
  puts(values.count { |key, value| client.get(key) == value })
end
