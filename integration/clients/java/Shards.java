import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.concurrent.ExecutionException;
import net.spy.memcached.AddrUtil;
import net.spy.memcached.ConnectionFactoryBuilder;
import net.spy.memcached.DefaultHashAlgorithm;
import net.spy.memcached.FailureMode;
import net.spy.memcached.MemcachedClient;

/** Stores keys with spymemcached, or counts those that it finds. adopt_test.go has the usage. */
final class Shards {
  private Shards() {}

  public static void main(String[] args)
      throws IOException, InterruptedException, ExecutionException {
    // By default a key goes to another server while the connection to its own is not up.
    var factory = new ConnectionFactoryBuilder();
    factory.setFailureMode(FailureMode.Retry).setOpTimeout(30_000).setDaemon(true);
    if (args[1].equals("ketama")) {
      factory.setLocatorType(ConnectionFactoryBuilder.Locator.CONSISTENT);
      factory.setHashAlg(DefaultHashAlgorithm.KETAMA_HASH);
      factory.setProtocol(ConnectionFactoryBuilder.Protocol.BINARY);
    }
    var servers = AddrUtil.getAddresses(List.of(args).subList(3, args.length));
    var client = new MemcachedClient(factory.build(), servers);

    int count = 0;
    List<String> keys = Files.readAllLines(Path.of(args[2]));
    for (int i = 0; i < keys.size(); i++) {
      // The first is compressed, and the others' flags say that they are integers.
      Object value = i == 0 ? List.of("x".repeat(50_000)) : Integer.valueOf(i);
      boolean done =
          args[0].equals("store")
              ? client.set(keys.get(i), 0, value).get()
              : value.equals(client.get(keys.get(i)));
      count += done ? 1 : 0;
    }
    System.out.println(count);
  }
}
