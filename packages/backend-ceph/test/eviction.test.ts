import { PermissionDenied, Unavailable, backgroundCall, createLogger } from '@hawser/sdk';
import { afterEach, beforeEach, describe, expect, it, jest } from '@jest/globals';
import { checkEviction } from '../src/cephfs/eviction.js';
import { CephError } from '../src/native/ceph-error.js';
import { StaleClients } from '../src/node/stale-clients.js';

const [ENOENT, EACCES] = [-2, -13];
const CLIENT = '192.0.2.1:0/7';
const DOWN = new Unavailable('The monitors do not answer.');
const FILESYSTEMS = { filesystems: [{ id: 1, mdsmap: { info: {} } }] };

describe('a CephFS client that ended while Ceph was down', () => {
  let stop: AbortController;

  beforeEach(() => {
    jest.useFakeTimers();
    stop = new AbortController();
  });

  afterEach(() => {
    stop.abort();
    jest.useRealTimers();
  });

  /** Each attempt meets the next fault, and later ones meet none. Returns what has happened ten minutes on. */
  async function evictThrough(...faults: { login?: Error; command?: Error }[]) {
    const warnings: string[] = [];
    const log = createLogger('warn', { write: (line) => warnings.push(line) });
    const blocklisted: string[] = [];
    let attempts = 0;
    async function to() {
      const { login, command } = faults[attempts++] ?? {};
      if (login) throw login;
      return {
        async command(_to, { addr }) {
          if (command) throw command;
          blocklisted.push(addr);
          return { stderr: `blocklisting ${addr}` };
        },
      };
    }
    const supervisor = { run: (_name, task) => void task(stop.signal).catch(() => undefined) };
    const clients = new StaleClients(log, supervisor, { locate: () => ({}) }, { to });
    clients.start();
    await clients.tryToEvict('main/fs1/volume', CLIENT, backgroundCall(log, stop.signal));
    await jest.advanceTimersByTimeAsync(600_000);
    return { attempts, blocklisted, warnings: warnings.join() };
  }

  it('is evicted once Ceph is back', async () => {
    const outcome = await evictThrough({ login: DOWN }, { login: DOWN }, { command: DOWN });
    expect(outcome).toMatchObject({ attempts: 4, blocklisted: [CLIENT] });
  });

  it('is left to the administrator, with the command, if Ceph then refuses the key', async () => {
    expect(await evictThrough({ login: DOWN }, { login: new PermissionDenied('The key is wrong.') })).toEqual({
      attempts: 2,
      blocklisted: [],
      warnings: expect.stringContaining(`ceph osd blocklist add ${CLIENT}`),
    });
  });

  it('is not tried for ever by a user who may not blocklist', async () => {
    const outcome = await evictThrough({ login: DOWN }, { command: new CephError(EACCES, 'osd blocklist') });
    expect(outcome).toMatchObject({ attempts: 2, blocklisted: [] });
  });
});

describe('the check of the setting that keeps dead clients', () => {
  const call = backgroundCall(createLogger('silent'), new AbortController().signal);
  const failingWith = (errno: number) => ({
    query: (_to, { prefix }) =>
      prefix === 'config get' ? Promise.reject(new CephError(errno, prefix)) : Promise.resolve(FILESYSTEMS),
  });

  it('passes on a Ceph that lacks it', async () => {
    expect(await checkEviction(failingWith(ENOENT), call)).toContain('is off');
  });

  it('gives the remedy to a user who may not read it', async () => {
    await expect(checkEviction(failingWith(EACCES), call)).rejects.toThrow(/may not read.*ceph config set mds/);
  });
});
