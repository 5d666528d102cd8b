import { type Call, type Command, Executor, NotFound, type RunOptions, Unavailable, inject, type z } from '@hawser/sdk';
import { Dataset, PROPERTIES } from './dataset.js';
import { explain, isPoolAbsent, unlessMissing } from './failures.js';
import { isVolumeRef, poolOf } from './names.js';
import { type Properties, assignments } from './properties.js';

/** Lua that ZFS runs in the kernel, with no other change to the pool in between, and what it answers. */
export interface ChannelProgram<Answer> {
  readonly source: string;
  readonly answer: z.ZodType<{ return: Answer }>;
}

/** Runs `zfs` and `zpool`. Names must have passed the checks in names.ts, so that none can be an option. */
export class Zfs {
  private readonly lastRead = new WeakMap<Call, Dataset>();

  constructor(@inject(Executor) private readonly executor: Executor) {}

  /** Runs a command with `-H`, and splits what it prints. */
  async rows(command: Command, call: Call): Promise<string[][]> {
    const lines = (await this.run(command, call)).split('\n');
    return lines.filter(Boolean).map((line) => line.split('\t'));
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
  all(types: 'filesystem,volume' | 'snapshot', call: Call): Promise<Dataset[]> {
    return this.get(['-t', types], [], call);
  }

  async read(name: string, call: Call): Promise<Dataset> {
    this.lastRead.delete(call);
    const [dataset] = await this.get([], [name], call);
    if (!dataset) throw new Unavailable(`ZFS printed nothing about ${name}. See "zpool status" on the node.`);
    this.lastRead.set(call, dataset);
    return dataset;
  }

  /** Returns `undefined` if it does not exist or its pool is not imported. */
  peek(name: string, call: Call): Promise<Dataset | undefined> {
    return this.read(name, call).catch(unlessMissing);
  }

  /** Like `peek`, but spares the command if this call has just read the dataset and changed nothing since. */
  async recall(name: string, call: Call): Promise<Dataset | undefined> {
    const known = this.lastRead.get(call);
    return known?.name === name ? known : this.peek(name, call);
  }

  /** The dataset of a volume that has to exist. */
  async volume(ref: string, call: Call): Promise<Dataset> {
    const dataset = isVolumeRef(ref) ? await this.recall(ref, call) : undefined;
    if (dataset && !dataset.isHidden) return dataset;
    if (isVolumeRef(ref)) await this.requirePool(ref, call);
    throw new NotFound(`The dataset ${ref} does not exist.`);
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

  async change(command: Command, call: Call, options?: RunOptions): Promise<string> {
    this.lastRead.delete(call);
    return this.run(command, call, options);
  }

  /** ZFS sets them one by one, in no promised order, and keeps those that it could set. */
  async set(name: string, properties: Properties, call: Call): Promise<void> {
    await this.change(['zfs', 'set', ...assignments(properties), name], call);
  }

  /** Returns `undefined` if the dataset's pool is not imported. */
  async evaluate<Answer>(program: ChannelProgram<Answer>, name: string, call: Call): Promise<Answer | undefined> {
    try {
      const json = await this.change(['zfs', 'program', '-j', poolOf(name), '-', name], call, {
        input: program.source,
      });
      return program.answer.parse(JSON.parse(json)).return;
    } catch (error) {
      if (isPoolAbsent(error)) return undefined;
      throw error;
    }
  }

  private async get(flags: readonly string[], names: readonly string[], call: Call): Promise<Dataset[]> {
    return Dataset.parse(await this.rows(['zfs', 'get', '-Hp', ...flags, PROPERTIES.join(','), ...names], call));
  }

  private async run(command: Command, call: Call, options?: RunOptions): Promise<string> {
    try {
      return (await this.executor.run(command, call, options)).stdout;
    } catch (error) {
      throw explain(error);
    }
  }
}
