import { type Call, InvalidArgument, PermissionDenied, Unavailable, type z } from '@hawser/sdk';
import {
  type Argument,
  Cell,
  type FunctionName,
  type Pointer,
  callNow,
  callOnThread,
  takeBytes,
  textIn,
} from './bindings.js';
import { CephError, failedWith, ignore } from './ceph-error.js';
import { Pool } from './pool.js';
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

/** A command for the monitors or the manager, as `ceph` would send it. */
export type CephCommand = { readonly prefix: string } & Readonly<Record<string, unknown>>;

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
  // librbd would blocklist a dead lock owner for an hour, and so cut short a fence on the same client.
  rbd_blocklist_expire_seconds: '1000000000',
};

/** A librados client, connected to one cluster as one user. */
export class Connection {
  fsid = '';
  /** It was blocklisted, and will never work again. */
  broken = false;
  private lastUsed = performance.now();
  private running = 0;
  private closed = false;
  private readonly pools = new Map<string, Pool>();

  private constructor(
    readonly login: Login,
    private readonly handle: Pointer,
  ) {}

  static async open(login: Login): Promise<Connection> {
    const handle = new Cell();
    const result = callNow('rados_create2', handle.memory, 'ceph', `client.${login.user}`, 0);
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
  async run(doing: string, call: Call | undefined, name: FunctionName, ...args: Argument[]): Promise<number> {
    const result = await this.invoke(doing, call, name, args);
    if (result < 0) throw this.errorOf(result, doing);
    return result;
  }

  /** Sends a command, and returns what it printed. */
  async command(to: 'mon' | 'mgr', command: CephCommand, call: Call): Promise<string> {
    const doing = `running \`ceph ${command.prefix}\``;
    const [output, outputLength, status, statusLength] = [new Cell(), new Cell(), new Cell(), new Cell()];
    const cells = [output, outputLength, status, statusLength].map(({ memory }) => memory);
    const request = [JSON.stringify({ format: 'json', ...command })];
    const result = await this.invoke(doing, call, `rados_${to}_command`, [this.handle, request, 1, null, 0, ...cells]);
    const [printed, said] = [takeBytes(output, outputLength), takeBytes(status, statusLength)];
    if (result < 0) throw this.errorOf(result, doing, said.toString());
    return printed.toString();
  }

  async query<T>(to: 'mon' | 'mgr', command: CephCommand, schema: z.ZodType<T>, call: Call): Promise<T> {
    return schema.parse(JSON.parse(await this.command(to, command, call)));
  }

  /** Reads one of the client's settings. */
  setting(name: string): string {
    const value = Buffer.alloc(4096);
    callNow('rados_conf_get', this.handle, name, value, value.length);
    return textIn(value);
  }

  /** From now on, an OSD answers this client only once it has seen what the monitors have committed so far. */
  async catchUp(call: Call): Promise<void> {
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

  /** Returns `undefined` if the cluster has no such pool. */
  async pool(id: number, namespace: string, call: Call): Promise<Pool | undefined> {
    const key = `${id}/${namespace}`;
    const known = this.pools.get(key);
    if (known) return known;
    const name = await this.poolName(id, call);
    if (name === undefined) return undefined;
    const io = new Cell();
    await this.run(`opening pool ${name}`, call, 'rados_ioctx_create2', this.handle, id, io.memory);
    callNow('rados_ioctx_set_namespace', io.pointer, namespace);
    // Otherwise a write to a full pool waits for room, even a write that would make some.
    callNow('rados_set_pool_full_try', io.pointer);
    const pool = this.pools.get(key) ?? new Pool(this, io.pointer, id, name, namespace);
    if (pool.io !== io.pointer) callNow('rados_ioctx_destroy', io.pointer);
    this.pools.set(key, pool);
    return pool;
  }

  /** A client with calls under way is left for the process's exit to free. */
  async close(): Promise<void> {
    if (this.closed || this.running > 0) return;
    this.closed = true;
    for (const { io } of this.pools.values()) callNow('rados_ioctx_destroy', io);
    await callOnThread('rados_shutdown', this.handle);
  }

  /** Keeps the client open while `work` has something of it in hand, such as an image. */
  async pinned<T>(work: () => Promise<T>): Promise<T> {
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

  private async connect(): Promise<void> {
    const { configFile, monitors, key } = this.login;
    if (configFile !== undefined && callNow('rados_conf_read_file', this.handle, configFile) < 0) {
      throw new InvalidArgument(
        `${configFile} is missing or is no Ceph config file. Correct the setting "configFile".`,
      );
    }
    for (const [name, value] of Object.entries({ ...SETTINGS, mon_host: monitors?.join(','), key })) {
      if (value !== undefined) callNow('rados_conf_set', this.handle, name, value);
    }
    await this.run('connecting', undefined, 'rados_connect', this.handle);
    const fsid = Buffer.alloc(64);
    callNow('rados_cluster_fsid', this.handle, fsid, fsid.length);
    this.fsid = textIn(fsid);
  }

  private invoke(doing: string, call: Call | undefined, name: FunctionName, args: Argument[]): Promise<number> {
    const work = (): Promise<number> =>
      this.pinned(() => onThreadOf(this.login.cluster, call?.signal, () => callOnThread(name, ...args)));
    return call ? call.step(doing, work) : work();
  }

  private errorOf(result: number, doing: string, said?: string): CephError {
    const { cluster, user } = this.login;
    const error = new CephError(result, `In Ceph cluster ${cluster}, client.${user} failed at ${doing}`, said);
    this.broken ||= error.errno === 'EBLOCKLISTED';
    return error;
  }
}

function explainLogin({ cluster, configFile, monitors, user, key }: Login, cause: unknown): unknown {
  if (failedWith(cause, 'EPERM', 'EACCES')) {
    const remedy = `Compare the user and key with \`ceph auth get client.${user}\`.`;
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
