import { type Call, type Command, Executor, NotFound, type RunOptions, Unavailable, inject } from '@hawser/sdk';
import { type ChannelProgram, GONE, OUTLINE } from './channel-programs.js';
import { DETAILS, Dataset, OUTLINED, type Outline } from './dataset.js';
import { explain, isPoolAbsent, isUnwritable, unlessMissing } from './failures.js';
import { destroySnapshot, runProgram, snapshot } from './libzfs-core.js';
import { isVolumeRef, looksLikeTombstone, poolOf } from './names.js';
import { onNode } from './node-files.js';
import { type Properties, assignments } from './properties.js';

/** Asks ZFS, by its commands or its library. Names must have passed the checks in names.ts, so that none is an option. */
export class Zfs {
  private readonly outlined = new WeakMap<Call, Outline | undefined>();

  constructor(@inject(Executor) private readonly executor: Executor) {}

  /** Runs a command with `-H`, and splits what it prints. */
  async rows(command: Command, call: Call): Promise<string[][]> {
    return rowsOf(await this.run(command, call));
  }

  /** The names that `zfs list` gives with these arguments. Asked for nothing else, it reads no properties. */
  async names(selection: readonly string[], call: Call): Promise<string[]> {
    return (await this.rows(['zfs', 'list', '-H', '-o', 'name', ...selection], call)).flat();
  }

  /** Oldest first. */
  async snapshotsOf(dataset: string, call: Call): Promise<string[]> {
    return (await this.names(['-t', 'snapshot', '-d', '1', dataset], call).catch(unlessMissing)) ?? [];
  }

  /** Everything of these types in every pool, with one command. */
  async all(types: 'filesystem,volume' | 'snapshot', call: Call): Promise<Outline[]> {
    return Dataset.parse(await this.rows(['zfs', 'get', '-Hp', '-t', types, OUTLINED.join(',')], call));
  }

  async read(name: string, call: Call): Promise<Dataset> {
    const properties = [...OUTLINED, ...DETAILS].join(',');
    const [dataset] = Dataset.parse(await this.rows(['zfs', 'get', '-Hp', properties, name], call));
    if (!dataset) throw new Unavailable(`ZFS printed nothing about ${name}. See "zpool status" on the node.`);
    return dataset;
  }

  /** Returns `undefined` if it does not exist or its pool is not imported. */
  peek(name: string, call: Call): Promise<Dataset | undefined> {
    return this.read(name, call).catch(unlessMissing);
  }

  /** Like `peek`, with less to tell and no process to start. */
  async outline(name: string, call: Call): Promise<Outline | undefined> {
    // It takes the guid to tell a tombstone, and Lua's numbers are too small for that.
    if (looksLikeTombstone(name)) return this.peek(name, call);
    try {
      const [outline] = Dataset.parse(rowsOf((await this.evaluate(OUTLINE, name, call)) ?? ''));
      this.outlined.set(call, outline);
      return outline;
    } catch (error) {
      if (!isUnwritable(error)) throw error;
      return this.peek(name, call);
    }
  }

  /** The volume as the engine has just seen it in this call, if it has. */
  lastOutline(ref: string, call: Call): Outline | undefined {
    const outline = this.outlined.get(call);
    return outline?.name === ref && !outline.isHidden ? outline : undefined;
  }

  /** The dataset of a volume that has to exist. */
  async volume(ref: string, call: Call): Promise<Dataset> {
    return this.required(ref, () => this.peek(ref, call), call);
  }

  async volumeOutline(ref: string, call: Call): Promise<Outline> {
    return this.required(ref, () => this.outline(ref, call), call);
  }

  /** Without its pool, nobody can say that something does not exist. */
  async requirePool(name: string, call: Call): Promise<void> {
    const pool = poolOf(name);
    if (await this.hasPool(pool, call)) return;
    throw new Unavailable(`The pool of ${name} is not imported on this node. Run "zpool import ${pool}" there.`);
  }

  async hasPool(pool: string, call: Call): Promise<boolean> {
    return (await this.rows(['zpool', 'list', '-H', '-o', 'name'], call)).flat().includes(pool);
  }

  async run(command: Command, call: Call, options: RunOptions = {}): Promise<string> {
    const pipeTo = options.pipeTo && onNode(options.pipeTo);
    return (await explained(this.executor.run(onNode(command), call, { ...options, pipeTo }))).stdout;
  }

  /** ZFS sets them one by one, in no promised order, and keeps those that it could set. */
  async set(name: string, properties: Properties, call: Call): Promise<void> {
    await this.run(['zfs', 'set', ...assignments(properties), name], call);
  }

  snapshot(name: string, properties: Properties, call: Call): Promise<void> {
    return explained(snapshot(name, properties, call));
  }

  destroySnapshot(name: string, call: Call): Promise<void> {
    return explained(destroySnapshot(name, call));
  }

  /** Returns `undefined` if the dataset does not exist or its pool is not imported. */
  async evaluate<Answer>(program: ChannelProgram<Answer>, name: string, call: Call): Promise<Answer | undefined> {
    try {
      const text = await runProgram(program.source, program.sync, name, call);
      return text === GONE ? undefined : program.answer.parse(text);
    } catch (error) {
      if (isPoolAbsent(error)) return undefined;
      throw explain(error);
    }
  }

  private async required<T extends Outline>(ref: string, read: () => Promise<T | undefined>, call: Call): Promise<T> {
    const dataset = isVolumeRef(ref) ? await read() : undefined;
    if (dataset && !dataset.isHidden) return dataset;
    if (isVolumeRef(ref)) await this.requirePool(ref, call);
    throw new NotFound(`The dataset ${ref} does not exist.`);
  }
}

function rowsOf(text: string): string[][] {
  return text
    .split('\n')
    .filter(Boolean)
    .map((line) => line.split('\t'));
}

function explained<T>(work: Promise<T>): Promise<T> {
  return work.catch((error: unknown) => {
    throw explain(error);
  });
}
