import com.sun.management.OperatingSystemMXBean;
import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.nio.ByteBuffer;
import java.nio.IntBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import java.util.SplittableRandom;
import java.util.concurrent.Callable;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.stream.IntStream;
import org.apache.logging.log4j.Level;
import org.apache.logging.log4j.core.config.Configurator;
import org.apache.spark.SparkConf;
import org.apache.spark.SparkContext;
import org.apache.spark.memory.MemoryMode;
import org.apache.spark.storage.BlockData;
import org.apache.spark.storage.BlockId;
import org.apache.spark.storage.BlockManager;
import org.apache.spark.storage.RDDBlockId;
import org.apache.spark.storage.StorageLevel;
import org.apache.spark.util.io.ChunkedByteBuffer;
import scala.Option;
import scala.reflect.ClassTag$;

/**
 * Puts and gets on Spark 4.3's BlockManager, with no reports to its master.
 *
 * <p>blockyard-bench starts it with SCENARIO BUDGET_BYTES THREADS MILLISECONDS AUDIT_STEP, in a
 * folder that holds the files "lengths" and "keys-THREAD". It prints one JSON object.
 */
public class StoreLoad {
  static final int STARTS = 16_381, START_STEP_BYTES = 16, GETS_PER_CLOCK_READING = 1024;
  /** Long enough for the JIT compiler to finish with the get path. */
  static final long WARM_UP_MS = 2_000;

  record Work(long ops, long bytes) {}

  final SparkContext spark;
  final BlockManager store;
  final int[] lengths = readNumbers("lengths");
  final BlockId[] ids = IntStream.range(0, lengths.length)
      .mapToObj(key -> new RDDBlockId(1, key)).toArray(BlockId[]::new);
  final byte[] pool = new byte[STARTS * START_STEP_BYTES + Arrays.stream(lengths).max().orElse(0)];

  StoreLoad(long budgetBytes) throws IOException {
    Configurator.setRootLevel(Level.OFF);
    spark = new SparkContext(new SparkConf().setMaster("local[1]").setAppName("store-load")
        .set("spark.ui.enabled", "false").set("spark.driver.host", "127.0.0.1")
        .set("spark.testing.memory", "" + budgetBytes).set("spark.testing.reservedMemory", "0")
        .set("spark.memory.fraction", "1"));
    store = spark.env().blockManager();
    new SplittableRandom(1).nextBytes(pool);
  }

  static int[] readNumbers(String name) throws IOException {
    IntBuffer file = ByteBuffer.wrap(Files.readAllBytes(Path.of(name))).asIntBuffer();
    int[] numbers = new int[file.remaining()];
    file.get(numbers);
    return numbers;
  }

  ByteBuffer payload(int key) {
    int start = key % STARTS * START_STEP_BYTES;
    return ByteBuffer.wrap(Arrays.copyOfRange(pool, start, start + lengths[key]));
  }

  Work putAll(StorageLevel level) {
    for (int key = 0; key < ids.length; key++) {
      if (!store.putBytes(ids[key], new ChunkedByteBuffer(payload(key)), level, false,
          Option.empty(), false, ClassTag$.MODULE$.Any())) {
        throw new IllegalStateException(ids[key] + " was not stored");
      }
    }
    return new Work(ids.length, Arrays.stream(lengths).asLongStream().sum());
  }

  /** Spark leaves blocks in memory and in the page cache, so both are pushed out. */
  Work spill() throws Exception {
    Work work = putAll(StorageLevel.MEMORY_AND_DISK_SER());
    long heldBytes = spark.env().memoryManager().storageMemoryUsed();
    store.memoryStore().evictBlocksToFreeSpace(Option.empty(), heldBytes, MemoryMode.ON_HEAP);
    if (new ProcessBuilder("sync", "-f", ".").start().waitFor() != 0) {
      throw new IOException("sync failed");
    }
    return work;
  }

  void get(int key, boolean everyByte) {
    BlockData block = store.getLocalBytes(ids[key]).get();
    if (block.size() != lengths[key] || everyByte && !block.toByteBuffer().equals(payload(key))) {
      throw new IllegalStateException(ids[key] + " came back with the wrong bytes");
    }
    store.releaseLock(ids[key], Option.empty());
  }

  Work getFor(int[] keys, long ms) {
    long ops = 0, bytes = 0, deadline = System.nanoTime() + ms * 1_000_000;
    for (int next = 0; System.nanoTime() < deadline; ops += GETS_PER_CLOCK_READING) {
      for (int n = 0; n < GETS_PER_CLOCK_READING; n++) {
        get(keys[next], false);
        bytes += lengths[keys[next]];
        next = next + 1 == keys.length ? 0 : next + 1;
      }
    }
    return new Work(ops, bytes);
  }

  Work getOnThreads(List<int[]> keys, long ms) throws Exception {
    List<Callable<Work>> tasks =
        keys.stream().<Callable<Work>>map(own -> () -> getFor(own, ms)).toList();
    Work total = new Work(0, 0);
    for (Future<Work> part : Executors.newFixedThreadPool(keys.size()).invokeAll(tasks)) {
      total = new Work(total.ops + part.get().ops, total.bytes + part.get().bytes);
    }
    return total;
  }

  /** Returns the number of blocks that are not on disk, and checks the bytes of a sample. */
  long audit(int step) {
    long lost = Arrays.stream(ids).filter(id -> !store.diskStore().contains(id)).count();
    for (int key = 0; key < ids.length; key += step) {
      get(key, true);
    }
    return lost;
  }

  /** Returns the figures as the fields of a JSON object. */
  static String time(Callable<Work> region) throws Exception {
    OperatingSystemMXBean os = (OperatingSystemMXBean) ManagementFactory.getOperatingSystemMXBean();
    long cpuNs = os.getProcessCpuTime(), beganNs = System.nanoTime();
    Work work = region.call();
    double wallS = (System.nanoTime() - beganNs) / 1e9;
    double cpuS = (os.getProcessCpuTime() - cpuNs) / 1e9;
    String peakKib = Files.readAllLines(Path.of("/proc/self/status")).stream()
        .filter(line -> line.startsWith("VmHWM:")).findAny().orElseThrow().replaceAll("\\D", "");
    return String.format(Locale.ROOT,
        "\"ops\":%d,\"bytes\":%d,\"wall_s\":%f,\"cpu_s\":%f,\"peak_rss_kib\":%s",
        work.ops, work.bytes, wallS, cpuS, peakKib);
  }

  String memoryGet(int threads, long ms) throws Exception {
    List<int[]> keys = new ArrayList<>();
    for (int thread = 0; thread < threads; thread++) {
      keys.add(readNumbers("keys-" + thread));
    }
    putAll(StorageLevel.MEMORY_ONLY_SER());
    IntStream.range(0, ids.length).forEach(key -> get(key, true));
    getOnThreads(keys, WARM_UP_MS);
    return time(() -> getOnThreads(keys, ms));
  }

  public static void main(String[] args) {
    int status = 0;
    try {
      StoreLoad load = new StoreLoad(Long.parseLong(args[1]));
      String fields = switch (args[0]) {
        case "memory-get" -> load.memoryGet(Integer.parseInt(args[2]), Long.parseLong(args[3]));
        case "spill" ->
            time(load::spill) + ",\"lost_blocks\":" + load.audit(Integer.parseInt(args[4]));
        default -> throw new IllegalArgumentException("unknown scenario " + args[0]);
      };
      System.out.println("{" + fields + "}");
    } catch (Throwable error) {
      error.printStackTrace();
      status = 1;
    }
    // Spark's shutdown is slow, and the caller removes the folder.
    Runtime.getRuntime().halt(status);
  }
}
