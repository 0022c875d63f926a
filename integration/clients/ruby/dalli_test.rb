# frozen_string_literal: true

require 'dalli'
require 'minitest/autorun'

# Dalli, which Rails uses, speaks the binary protocol.
class DalliTest < Minitest::Test
  # Enough keys that every node has some. Only the binary protocol allows spaces.
  KEYS = Array.new(40) { |i| "clé #{i}" }.freeze

  def setup
    # The default of a second is too short for a busy machine.
    @client = Dalli::Client.new("127.0.0.1:#{ENV.fetch('POOL_PORT')}", socket_timeout: 30)
    @client.flush
  end

  def teardown
    @client.close
  end

  def test_objects_survive
    object = { name: 'é', data: Random.new(1).bytes(200_000) }
    @client.set('object', object)
    assert_equal object, @client.get('object')
    assert_equal object, @client.gat('object', 100)
    assert @client.delete('object')
    assert_nil @client.get('object')
  end

  def test_quiet_batches_span_the_nodes
    expected = Array.new(40) { |i| ["key #{i}", i] }.to_h
    @client.multi { expected.each { |key, value| @client.set(key, value) } }
    assert_equal expected, @client.get_multi(*expected.keys, 'none')
  end

  def test_conditional_writes
    @client.replace('a', 0)
    @client.add('a', 1)
    @client.add('a', 2)
    assert @client.touch('a', 100)
    assert_equal 1, @client.get('a')
  end

  def test_counters_start_from_an_initial_value
    assert_nil @client.incr('count')
    assert_equal 10, @client.incr('count', 1, 0, 10)
    assert_equal 7, @client.decr('count', 3)
  end

  def test_a_token_works_once
    KEYS.each do |key|
      token = @client.set(key, 1)
      assert_equal [1, token], @client.get_cas(key)
      assert @client.set_cas(key, 2, token)
      refute @client.set_cas(key, 3, token)
      assert_equal 2, @client.get(key)
    end
  end

  def test_flush_reaches_every_node
    KEYS.each { |key| @client.set(key, 1) }
    @client.flush
    assert_empty @client.get_multi(*KEYS)
  end

  def test_stats_and_version
    stats = @client.stats.values.first
    assert_equal @client.version.values.first, stats['version']
    assert_operator stats['limit_maxbytes'].to_i, :>, 0
  end
end
