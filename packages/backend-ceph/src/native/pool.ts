import type { Call } from '@hawser/sdk';
import {
  type Argument,
  C,
  type FunctionName,
  OutParam,
  type Pointer,
  allocate,
  bytesAt,
  callSync,
  takeBytes,
  textIn,
} from './bindings.js';
import { ignore } from './ceph-error.js';
import type { Connection } from './connection.js';
import { Decoder, type Value, encode } from './encoding.js';

/** A method of Ceph's `rbd` object class, and its arguments. */
export type Method = readonly [name: string, ...args: Value[]];

/** One part of an atomic write. */
export type Change = (operation: Pointer) => void;

function part(name: FunctionName, ...args: Argument[]): Change {
  return (operation) => void callSync(name, operation, ...args);
}

/** The changes that Hawser makes to objects. A failed `expect…` is ECANCELED. */
export const change = {
  create: part('rados_write_op_create', C.LIBRADOS_CREATE_IDEMPOTENT, null),
  createNew: part('rados_write_op_create', C.LIBRADOS_CREATE_EXCLUSIVE, null),
  mustExist: part('rados_write_op_assert_exists'),
  remove: part('rados_write_op_remove'),
  method([name, ...args]: Method): Change {
    const input = encode(...args);
    return part('rados_write_op_exec', 'rbd', name, input, input.length, null);
  },
  expectBytes: (bytes: Buffer): Change => part('rados_write_op_cmpext', bytes, bytes.length, 0, null),
  /** A missing key counts as empty. */
  expectKey: (key: string, value: string): Change =>
    part('rados_write_op_omap_cmp', key, C.LIBRADOS_CMPXATTR_OP_EQ, value, Buffer.byteLength(value), null),
  setKey: (key: string, value: string): Change =>
    part('rados_write_op_omap_set', [key], [value], [Buffer.byteLength(value)], 1),
  removeKey: (key: string): Change => part('rados_write_op_omap_rm_keys', [key], 1),
};

/** Who has an object's lock. */
export interface Locker {
  readonly client: string;
  readonly cookie: string;
  readonly address: string;
}

/** Each connection's pools, by I/O context. */
const opened = new WeakMap<Connection, Map<Pointer, Pool>>();

/** One namespace of a RADOS pool. */
export class Pool {
  private lastName: string;

  private constructor(
    readonly connection: Connection,
    readonly io: Pointer,
    readonly id: number,
    readonly namespace: string,
  ) {
    this.lastName = `#${id}`;
  }

  /** Returns `undefined` if the cluster has no such pool. A repeat gets the same object, so it can be a map's key. */
  static async open(connection: Connection, id: number, namespace: string, call: Call): Promise<Pool | undefined> {
    const io = await connection.ioContext(id, namespace, call);
    if (io === undefined) return undefined;
    const pools = opened.get(connection) ?? new Map<Pointer, Pool>();
    const pool = pools.get(io) ?? new Pool(connection, io, id, namespace);
    opened.set(connection, pools.set(io, pool));
    return pool;
  }

  /** Read from the connection's OSD map, since a pool can be renamed. `waitForLatestMap` brings that up to date. */
  get name(): string {
    const name = Buffer.alloc(1024);
    if (!this.connection.closed && callSync('rados_ioctx_get_pool_name', this.io, name, name.length) > 0) {
      this.lastName = textIn(name);
    }
    return this.lastName;
  }

  /** As `rbd` writes it: `pool/name` or `pool/namespace/name`. */
  path(name: string): string {
    return [this.name, this.namespace, name].filter(Boolean).join('/');
  }

  /** Runs methods on one object atomically, and returns a function that gives each one's answer. */
  async read(object: string, methods: readonly Method[], call: Call): Promise<(index: number) => Decoder> {
    const operation = allocate('rados_create_read_op');
    const outputs = methods.map(([name, ...args]) => {
      const [input, address, length] = [encode(...args), new OutParam(), new OutParam()];
      callSync('rados_read_op_exec', operation, 'rbd', name, input, input.length, address.memory, length.memory, null);
      return [address, length] as const;
    });
    let answers: Buffer[];
    try {
      await this.connection.run(
        `reading ${this.path(object)}`,
        call,
        'rados_read_op_operate',
        operation,
        this.io,
        object,
        0,
      );
    } finally {
      callSync('rados_release_read_op', operation);
      answers = outputs.map((output) => takeBytes(...output));
    }
    return (index) => new Decoder(answers[index] ?? Buffer.alloc(0));
  }

  /** Applies all the changes or none, even to a full pool: they are a few bytes, and deleting needs them. */
  async write(object: string, changes: readonly Change[], call: Call): Promise<void> {
    const operation = allocate('rados_create_write_op');
    try {
      for (const add of changes) add(operation);
      const args = [operation, this.io, object, null, C.LIBRADOS_OPERATION_FULL_FORCE];
      await this.connection.run(`writing ${this.path(object)}`, call, 'rados_write_op_operate', ...args);
    } finally {
      callSync('rados_release_write_op', operation);
    }
  }

  /** Reads an object's keys and values in order. A missing object has none. */
  async readOmap(
    object: string,
    range: { after: string; prefix: string; limit: number },
    call: Call,
  ): Promise<Map<string, string>> {
    const [operation, iterator] = [allocate('rados_create_read_op'), new OutParam()];
    callSync(
      'rados_read_op_omap_get_vals2',
      operation,
      range.after,
      range.prefix,
      range.limit,
      iterator.memory,
      null,
      null,
    );
    try {
      const found = await this.connection
        .run(`reading ${this.path(object)}`, call, 'rados_read_op_operate', operation, this.io, object, 0)
        .catch(ignore('ENOENT'));
      const entries = new Map<string, string>();
      if (found === undefined) return entries;
      const [key, value, keyLength, valueLength] = [new OutParam(), new OutParam(), new OutParam(), new OutParam()];
      for (;;) {
        callSync(
          'rados_omap_get_next2',
          iterator.pointer,
          key.memory,
          value.memory,
          keyLength.memory,
          valueLength.memory,
        );
        if (key.pointer === 0n) return entries;
        entries.set(bytesAt(key, keyLength).toString(), bytesAt(value, valueLength).toString());
      }
    } finally {
      callSync('rados_release_read_op', operation);
      callSync('rados_omap_get_end', iterator.pointer);
    }
  }

  /** Resolves once the OSD in charge of the object has answered, and says whether the user can see such an object. */
  async stat(object: string, call: Call): Promise<boolean> {
    return (await this.has(object, call).catch(ignore('EPERM'))) === true;
  }

  /** Whether the object exists. */
  async has(object: string, call: Call): Promise<boolean> {
    const result = await this.connection
      .run(`waiting for the OSDs of pool ${this.name}`, call, 'rados_stat', this.io, object, null, null)
      .catch(ignore('ENOENT'));
    return result !== undefined;
  }

  /**
   * Takes a lock, or returns `false` if somebody has it. With `seconds` it expires, unless it is taken again in time.
   */
  async lock(object: string, lock: string, cookie: string, seconds: number | undefined, call: Call): Promise<boolean> {
    const term = seconds === undefined ? [null, 0] : [encode(BigInt(seconds), 0n), C.LIBRADOS_LOCK_FLAG_MAY_RENEW];
    const args = [this.io, object, lock, cookie, '', ...term];
    return (
      (await this.connection.run(`locking ${object}`, call, 'rados_lock_exclusive', ...args).catch(ignore('EBUSY'))) ===
      0
    );
  }

  async unlock(object: string, lock: string, cookie: string, call: Call): Promise<void> {
    await this.connection
      .run(`unlocking ${object}`, call, 'rados_unlock', this.io, object, lock, cookie)
      .catch(ignore('ENOENT'));
  }

  async lockers(object: string, lock: string, call: Call): Promise<Locker[]> {
    const room = 16_384;
    const [tag, clients, cookies, addresses] = [
      Buffer.alloc(room),
      Buffer.alloc(room),
      Buffer.alloc(room),
      Buffer.alloc(room),
    ];
    const outputs = [tag, clients, cookies, addresses].flatMap((buffer) => [buffer, new OutParam(room).memory]);
    const args = [this.io, object, lock, new OutParam().memory, ...outputs];
    const length = await this.connection.run(`reading the lock of ${object}`, call, 'rados_list_lockers', ...args);
    const nth = (list: Buffer, index: number): string => list.toString().split('\0')[index] ?? '';
    return Array.from({ length }, (_, i) => ({
      client: nth(clients, i),
      cookie: nth(cookies, i),
      address: nth(addresses, i),
    }));
  }

  async breakLock(object: string, lock: string, { client, cookie }: Locker, call: Call): Promise<void> {
    await this.connection
      .run(`breaking the lock of ${client}`, call, 'rados_break_lock', this.io, object, lock, client, cookie)
      .catch(ignore('ENOENT'));
  }
}
