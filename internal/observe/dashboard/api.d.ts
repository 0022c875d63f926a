// The messages of internal/admin/api, as far as the page reads them.

interface Caller {
  name: string;
  role: string;
  expires?: string;
}

interface Live {
  status: Status;
  at: string;
  read_only: boolean;
  proxies: { id: string; requests: number; clients: number; itemized: boolean }[];
  pools: PoolTraffic[];
  events: { at: string; level: string; proxies: string[]; message: string; details: string }[];
}

interface Status {
  id: string;
  release: string;
  version: number;
  leader: string;
  vip?: { address: string; holder: string };
  upgrade?: string;
  proxies: { id: string; peer?: string; admin?: string; admin_tls?: boolean; voter: boolean; in_touch: boolean }[];
  pools: Pool[] | null;
  problems: { problem: string; remedy: string }[];
  advice: { advice: string; steps: string[]; command: string }[];
}

interface Pool {
  name: string;
  protocol: string;
  listen: string;
  distribution: string;
  hash: string;
  nodes: PoolNode[];
  slots?: object[];
  move?: Move;
}

interface PoolNode {
  name: string;
  addr: string;
  weight: number;
  up: boolean;
  ejected?: boolean;
  replicas?: string[];
  in_sync?: string[];
  set_aside?: string[];
  memory_used_bytes?: number;
  memory_limit_bytes?: number;
  evictions?: number;
}

interface Traffic {
  requests: number;
  hits: number;
  misses: number;
  errors: number;
  p50_ms: number;
  p99_ms: number;
}

interface PoolTraffic extends Traffic {
  name: string;
  clients: number;
  nodes: (Traffic & { name: string; share: number })[];
  hot_keys: (Key & { node: string; per_second: number })[];
  slow: Slow[];
  busiest_clients: ClientTraffic[] | null;
  busiest_commands: { name: string; requests: number; errors: number; mean_ms: number; p99_ms: number }[] | null;
  biggest_values: (Key & Sender & { node: string; bytes: number; at: string; command: string })[] | null;
  refusals: (Sender & { cause: string; per_second: number; total: number; at: string; command: string })[] | null;
}

interface Key {
  key: string;
  digest?: string;
}

interface Sender {
  proxy: string;
  client: string;
  client_name: string;
}

interface Slow extends Key, Sender {
  at: string;
  ms: number;
  node: string;
  write: boolean;
  reply_bytes: number;
  command: string;
  role: string;
  others: number;
  behind?: string;
  foreign?: boolean;
}

interface ClientTraffic {
  host: string;
  name: string;
  connections: number;
  requests: number;
  errors: number;
  request_bytes: number;
  reply_bytes: number;
  busiest: string;
  proxy: string;
  command: string;
}

interface Move {
  number: number;
  id?: string;
  changes?: string[];
  cold: boolean;
  waiting_for?: string;
  step: string;
  listed: number;
  total: number;
  keys_per_second: number;
  seconds_left: number;
  seconds: number;
  restarts: number;
  outcome?: string;
  error?: string;
  keys_moved: number;
  keys_lost: number | null;
  keys_evicted?: number;
  losses?: { what: string }[];
  strays_only?: boolean;
  strays_rehomed?: number;
  strays_uncounted?: boolean;
  strays_deleted?: number;
  longest_pause_ms: number;
  warnings?: string[];
}

interface RemapReport {
  least: number;
  followed: string[];
  distributions: RemapResult[];
}

interface RemapResult {
  distribution: string;
  current: boolean;
  moved: number;
  busiest: number;
  paths: { from: string; to: string }[];
}

interface Change {
  op: "add-node" | "remove-node";
  pool: string;
  node: string;
  addr?: string;
  weight?: number;
  flush?: boolean;
  cold?: boolean;
  allow_eviction?: boolean;
  if_version?: number;
  confirmed?: boolean;
  erases?: Erasure[];
}

interface Erasure {
  addr: string;
  identity: string;
  keys: Record<string, number>;
  replicas?: number;
}

interface Strays {
  addr: string;
  keys: Record<string, number>;
  samples?: string[];
}

interface ServerEstimate {
  node: string;
  addr: string;
  keys: number;
  gives: number;
  receives: number;
  unreachable?: boolean;
  memory?: { bytes: number; peak: number; after: number; limit: number; short?: boolean };
}

interface Risk {
  kind: string;
  pool?: string;
  text: string;
}

interface Plan {
  version: number;
  changes: string[];
  notes?: string[];
  erases?: Erasure[];
  risks?: Risk[];
  stray_keys?: Strays[];
  checked?: boolean;
  estimates?: Estimate[];
  moves?: Move[];
}

interface Estimate {
  keys: number;
  moving: number;
  servers: ServerEstimate[];
  warnings?: string[];
  no_room?: string;
}

// The page's own: each pool's figures over time.

type Sample = Traffic & { at: number };
type Charts = Map<string, Sample[]>;
