import { type Call, InvalidArgument, PermissionDenied, Refused, Unavailable, type z } from '@hawser/sdk';
import { Semaphore, abortable, withTimeout } from '@hawser/sdk/util';
import { keyInKeyring } from '../cluster/keyring.js';
import { readIfPresent } from '../read-if-present.js';
import {
  type Argument,
  type FunctionName,
  OutParam,
  type Pointer,
  callOnThread,
  callSync,
  textIn,
} from './bindings.js';
import { CephError, failedWith, ignore } from './ceph-error.js';
import { type CephCommand, type Reply, sendCommand } from './commands.js';
import { refuseUnknownKeyType } from './key-types.js';
import { ManagerClient } from './manager-client.js';
import { parseReply } from './replies.js';
import { onThreadOf } from './threads.js';

/** All that a Ceph client needs to connect. */
export interface Login {
  readonly cluster: string;
  readonly configFile?: string;
  readonly monitors?: readonly string[];
  /** Without `client.`. */
  readonly user: string;
  /** Without one, Ceph looks for a keyring. */
  readonly key?: string;
}

const SETTINGS = {
  // A native call cannot be interrupted, and Node does not exit while one runs, so each must end by itself.
  client_mount_timeout: '8',
  rados_mon_op_timeout: '15',
  rados_osd_op_timeout: '15',
  // Standard error carries Hawser's JSON log, and Ceph quotes a key that it cannot read.
  log_to_stderr: 'false',
  err_to_stderr: 'false',
  log_file: '',
  admin_socket: '',
  rbd_cache: 'false',
  // By default librbd blocklists a dead lock owner for an hour, which would shorten a fence on the same client.
  rbd_blocklist_expire_seconds: '1000000000',
  // At either limit librados blocks whoever sends a request, which for a fence is the event loop. Each caller has its own.
  objecter_inflight_ops: '1000000',
  objecter_inflight_op_bytes: String(2 ** 40),
};

/** The calls whose positive result is a value, such as a length. From any other call it is an unknown error. */
const RETURNS_VALUE = new Set<FunctionName>([
  'rados_pool_lookup',
  'rados_pool_reverse_lookup',
  'rados_list_lockers',
  'rados_object_list',
  'rados_read_op_operate',
  'rbd_snap_list',
]);

/** These may ask the monitors for their latest map, and librados's time-outs do not cover that. */
const UNTIMED = new Set<FunctionName>([
  'rados_wait_for_latest_osdmap',
  'rados_pool_lookup',
  'rados_pool_reverse_lookup',
]);
const UNTIMED_MS = 15_000;
const UNTIMED_AT_ONCE = 4;

const EAGAIN = -11;
const ETIMEDOUT = -110;

/** A librados client, connected to one cluster as one user. */
export class Connection {
  fsid = '';
  /** It was blocklisted, and will never work again. */
  broken = false;
  closed = false;
  private lastUsed = performance.now();
  private running = 0;
  private readonly untimed = new Semaphore(UNTIMED_AT_ONCE);
  private readonly manager: ManagerClient;
  private readonly ioContexts = new Map<string, Pointer>();

  private constructor(
    readonly login: Login,
    private readonly handle: Pointer,
  ) {
    const { cluster, user, configFile } = login;
    this.manager = new ManagerClient(cluster, { name: `client.${user}`, configFile, settings: settingsOf(login) });
  }

  static async open(login: Login): Promise<Connection> {
    const handle = new OutParam();
    const result = callSync('rados_create2', handle.memory, 'ceph', `client.${login.user}`, 0);
    if (result < 0) throw new CephError(result, 'librados could not start');
    const connection = new Connection(login, handle.pointer);
    try {
      await connection.connect();
      return connection;
    } catch (error) {
      await connection.close();
      throw explainLogin(login, error);
    }
  }

  get idleMs(): number {
    return this.running > 0 ? 0 : performance.now() - this.lastUsed;
  }

  /** Makes a blocking call. Without a `call` it runs even after the deadline, as closing something must. */
  async run(description: string, call: Call | undefined, name: FunctionName, ...args: Argument[]): Promise<number> {
    const native = (): Promise<number> => this.onThread(call, () => callOnThread(name, ...args));
    const work = (): Promise<number> => (UNTIMED.has(name) ? this.withinLimit(call, native) : native());
    const result = await (call ? call.step(description, work) : work());
    if (result < 0 || (result > 0 && !RETURNS_VALUE.has(name))) throw this.errorOf(result, description);
    return result;
  }

  async command(to: 'mon' | 'mgr', command: CephCommand, call: Call): Promise<Reply> {
    const description = `running \`ceph ${command.prefix}\``;
    const reply = await call.step(description, () =>
      to === 'mgr'
        ? this.keepOpen(() => this.manager.send(command, call.signal))
        : this.onThread(call, () => sendCommand(this.handle, to, command)),
    );
    if (reply.result === 0) return reply;
    // A manager that has just started answers "Module '…'" if it cannot run the command yet. A warning may come first.
    const starting = to === 'mgr' && /^Module '/m.test(reply.stderr);
    throw this.errorOf(starting ? EAGAIN : reply.result, description, reply.stderr);
  }

  async query<T>(to: 'mon' | 'mgr', command: CephCommand, schema: z.ZodType<T>, call: Call): Promise<T> {
    return parseReply((await this.command(to, command, call)).stdout, schema, command.prefix);
  }

  /** Reads one of the client's settings. */
  setting(name: string): string {
    const value = Buffer.alloc(4096);
    const result = callSync('rados_conf_get', this.handle, name, value, value.length);
    if (result !== 0) throw this.errorOf(result, `reading the setting ${name}`);
    return textIn(value);
  }

  /** The key that it logs in with, wherever librados finds it. There is none without cephx. */
  key(): string | undefined {
    const inKeyring = (path: string): string | undefined => keyInKeyring(readIfPresent(path), this.login.user);
    return (
      this.setting('key') ||
      readIfPresent(this.setting('keyfile')) ||
      this.setting('keyring')
        .split(/[,;\s]+/)
        .map(inKeyring)
        .find(Boolean)
    );
  }

  /** Fetches the latest OSD map. From then on, an OSD answers this client only once it has that map too. */
  async waitForLatestMap(call: Call): Promise<void> {
    await this.run('fetching the OSD map', call, 'rados_wait_for_latest_osdmap', this.handle);
  }

  poolId(name: string, call: Call): Promise<number | undefined> {
    return this.run(`finding pool ${name}`, call, 'rados_pool_lookup', this.handle, name).catch(ignore('ENOENT'));
  }

  async poolName(id: number, call: Call): Promise<string | undefined> {
    const name = Buffer.alloc(1024);
    const lookUp = this.run(
      `finding pool ${id}`,
      call,
      'rados_pool_reverse_lookup',
      this.handle,
      id,
      name,
      name.length,
    );
    return (await lookUp.catch(ignore('ENOENT'))) === undefined ? undefined : textIn(name);
  }

  /** The I/O context of a pool's namespace, which lives as long as the connection, or `undefined` for no such pool. */
  async ioContext(id: number, namespace: string, call: Call): Promise<Pointer | undefined> {
    const key = `${id}/${namespace}`;
    const known = this.ioContexts.get(key);
    if (known !== undefined) return known;
    const name = await this.poolName(id, call);
    if (name === undefined) return undefined;
    const io = new OutParam();
    await this.run(`opening pool ${name}`, call, 'rados_ioctx_create2', this.handle, id, io.memory);
    callSync('rados_ioctx_set_namespace', io.pointer, namespace);
    // Otherwise a write to a full pool waits for free space, even a write that would free some.
    callSync('rados_set_pool_full_try', io.pointer);
    // Another call may have opened the pool meanwhile.
    const first = this.ioContexts.get(key) ?? io.pointer;
    if (first !== io.pointer) callSync('rados_ioctx_destroy', io.pointer);
    this.ioContexts.set(key, first);
    return first;
  }

  /** A client with calls in progress is not shut down. It is freed when the process exits. */
  async close(): Promise<void> {
    this.manager.stop();
    if (this.closed || this.running > 0) return;
    this.closed = true;
    for (const io of this.ioContexts.values()) callSync('rados_ioctx_destroy', io);
    await callOnThread('rados_shutdown', this.handle);
  }

  /** Keeps the client from being closed while `work` uses one of its resources, such as an open image. */
  async keepOpen<T>(work: () => Promise<T>): Promise<T> {
    if (this.closed)
      throw new Unavailable(`The connection to Ceph cluster ${this.login.cluster} is closed. Try again.`);
    this.running += 1;
    try {
      return await work();
    } finally {
      this.running -= 1;
      this.lastUsed = performance.now();
    }
  }

  /** The error for a call's result. It also notes that the client is blocklisted. */
  errorOf(result: number, description: string, stderr?: string): CephError {
    const { cluster, user } = this.login;
    const error = new CephError(result, `In Ceph cluster ${cluster}, client.${user} failed at ${description}`, stderr);
    this.broken ||= error.errno === 'EBLOCKLISTED';
    return error;
  }

  private async connect(): Promise<void> {
    const { configFile } = this.login;
    if (configFile !== undefined && callSync('rados_conf_read_file', this.handle, configFile) < 0) {
      throw new InvalidArgument(
        `${configFile} is missing or is not a Ceph config file. Correct the setting "configFile".`,
      );
    }
    for (const [name, value] of Object.entries(settingsOf(this.login))) {
      const result = callSync('rados_conf_set', this.handle, name, value);
      if (result !== 0)
        throw new Refused(`librados refused its setting ${name} (error ${-result}). Use release 16 or later.`);
    }
    // A replica's answer would not show that the primary has a fence's map. Libraries before Ceph 20 lack this setting.
    callSync('rados_conf_set', this.handle, 'rados_replica_read_policy', 'default');
    await this.run('connecting', undefined, 'rados_connect', this.handle).catch((error: unknown) => {
      // A key that Hawser was given has been checked already. This is for one that librados found by itself.
      if (failedWith(error, 'EIO', 'EINVAL', 'EPERM', 'EACCES'))
        refuseUnknownKeyType(this.key(), `The key of client.${this.login.user}`);
      throw error;
    });
    const fsid = Buffer.alloc(64);
    const length = callSync('rados_cluster_fsid', this.handle, fsid, fsid.length);
    if (length <= 0) throw this.errorOf(length, "reading the cluster's id");
    this.fsid = textIn(fsid);
  }

  private onThread<T>(call: Call | undefined, job: () => Promise<T>): Promise<T> {
    return this.keepOpen(() => onThreadOf(this.login.cluster, call?.signal, job));
  }

  /**
   * Stops waiting for a call that has no time-out. The call keeps its thread, its buffers and the client until it
   * returns.
   */
  private withinLimit(call: Call | undefined, native: () => Promise<number>): Promise<number> {
    return withTimeout(UNTIMED_MS, call?.signal, (signal) =>
      abortable(this.untimed.run(signal, native), signal).catch((error: unknown) => {
        if (!signal.aborted || call?.signal.aborted) throw error;
        return ETIMEDOUT;
      }),
    );
  }
}

function settingsOf({ monitors, key }: Login): Record<string, string> {
  return { ...SETTINGS, ...(monitors && { mon_host: monitors.join(',') }), ...(key !== undefined && { key }) };
}

function explainLogin({ cluster, configFile, monitors, user, key }: Login, cause: unknown): unknown {
  if (failedWith(cause, 'EPERM', 'EACCES')) {
    const remedy =
      `Compare the user and key with \`ceph auth get client.${user}\`. If they match, see that the key's type is among ` +
      'the auth_allowed_ciphers of `ceph mon dump`.';
    return new PermissionDenied(`Ceph cluster ${cluster} refused the key of client.${user}. ${remedy}`, { cause });
  }
  if (failedWith(cause, 'ENOENT') && key === undefined) {
    const remedy = 'Set "keyFile" or "secretDir", or send a Secret with userID and userKey.';
    return new PermissionDenied(`There is no key for client.${user} of Ceph cluster ${cluster}. ${remedy}`, { cause });
  }
  if (!failedWith(cause, 'ETIMEDOUT', 'ENOENT', 'EINVAL')) return cause;
  const where = monitors?.join(', ') ?? `as ${configFile ?? 'DNS'} names them`;
  const message = `The monitors of Ceph cluster ${cluster} (${where}) do not answer. Check their addresses and the network.`;
  return new Unavailable(message, { cause });
}
