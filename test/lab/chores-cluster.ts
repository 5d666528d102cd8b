import { mkdirSync, readFileSync, readdirSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from '@jest/globals';
import { REPO, eventually, install, scratch } from './labs.js';
import { type Served, serve } from './serve.js';
import type { StorePath } from './shared-stores.js';

export type ChoresCluster = Awaited<ReturnType<typeof startChoresCluster>>;

/** Two controllers and two nodes of `fixtures/chores-backend.js`, each a process with its own folder and link. */
export async function startChoresCluster(reach: () => Promise<StorePath>) {
  await install('host');
  const trail = scratch();
  const inTrail = (...names: string[]) => join(trail, ...names);
  for (const folder of ['todo', 'begun', 'done']) mkdirSync(inTrail(folder));
  const own = await reach();
  const members: Record<string, Served & { link: StorePath['link'] }> = {};

  /** Starts a member, or starts it again in the same folder. */
  const start = async (name: string) => {
    members[name]?.link.close();
    const { args, env, link } = await reach();
    const role = name.startsWith('node') ? 'node' : 'controller';
    const flags = ['--backend', join(REPO, 'test/lab/fixtures/chores-backend.js'), '--role', role, '--node-id', name];
    const options = { dir: members[name]?.dir, env: { ...env, CHORES: trail, WHO: name } };
    return (members[name] = { ...(await serve([...flags, ...args], options)), link });
  };
  const refreshes = () =>
    readFileSync(inTrail('leaders'), 'utf8')
      .trim()
      .split('\n')
      .map((line) => ({ who: line.split(' ')[0], at: Number(line.split(' ')[1]) }));

  const store = await own.open('chores');
  await Promise.all(['first', 'second', 'node1', 'node2'].map(start));
  return {
    members,
    store,
    start,
    leader: () => eventually(() => refreshes().at(-1)!.who),
    /** When `who` first led after the time `since`. */
    ledAt: (who: string, since: number) =>
      eventually(() => refreshes().find((line) => line.who === who && line.at > since)!.at, 40_000, 50),

    /** Gets a chore under way on each node, and more waiting. The function returned lets them end, and checks that all do. */
    async beginChores(batch: string) {
      const outcomes: Record<string, string> = {};
      const add = (chore: string, node: string) => {
        outcomes[chore] = `${chore} by ${node}`;
        writeFileSync(inTrail('next'), node);
        renameSync(inTrail('next'), inTrail('todo', chore));
      };
      rmSync(inTrail('gate'), { force: true });
      for (let n = 0; n < 10; n++) add(`${batch}-${n}`, `node${(n % 2) + 1}`);
      await eventually(() => expect(readdirSync(inTrail('begun'))).toContain(`${batch}-0`), 20_000, 50);
      return async () => {
        writeFileSync(inTrail('gate'), '');
        await eventually(() => expect(readdirSync(inTrail('todo'))).toEqual([]), 30_000, 50);
        for (const [chore, outcome] of Object.entries(outcomes)) {
          expect(readFileSync(inTrail('done', chore), 'utf8')).toBe(outcome);
        }
      };
    },

    async stop() {
      await Promise.all(Object.values(members).map(({ stop, link }) => stop().finally(link.close)));
      await store.close();
      own.link.close();
      if (process.env.LAB_LOG) for (const [name, { output }] of Object.entries(members)) console.log(name, output());
    },
  };
}
