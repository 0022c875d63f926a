# frozen_string_literal: true

# Keeps Dalli at work until it is killed, as rounds_test.go describes.
require 'dalli'

KEYS = Array.new(40) { |i| "dalli clé #{i}" }.freeze

$stdout.sync = true
client = Dalli::Client.new("127.0.0.1:#{ENV.fetch('POOL_PORT')}", socket_timeout: Integer(ENV.fetch('ROUND_SECONDS')))
written = 0
1.step do |n|
  values = KEYS.map { |key| client.get(key) }
  abort "after round #{written}, read #{values}" if values.compact.any? { |value| value < written }
  KEYS.each { |key| client.set(key, n) }
  lost = written.positive? && (values.include?(nil) || client.get_multi(*KEYS).size < KEYS.size)
  written = n
  puts lost ? 'failed: a key is gone' : 'done'
rescue Dalli::DalliError => e
  puts "failed: #{e}"
ensure
  sleep Float(ENV.fetch('PAUSE_SECONDS'))
end
