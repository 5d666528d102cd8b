import { once } from 'node:events';
import { CommandFailed, PermissionDenied, backgroundCall, createLogger } from '@hawser/sdk';
import { afterEach, beforeEach, expect, it, jest } from '@jest/globals';

// Without the real one's files, the virtual clock waits for nothing real.
jest.unstable_mockModule('../src/cluster/tools.js', () => ({
  runTool: (answer, { login }, _command, { signal }) => answer(login.user, signal),
}));
const { OtherClients } = await import('../src/cephfs/other-clients.js');
const { sessionsOf } = await import('../src/fencing/sessions.js');
const { ClusterFences } = await import('../src/fencing/cluster-fences.js');

const CLIENT = '192.0.2.1:0/7';
const SESSIONS = JSON.stringify([{ inst: `client.1 v1:${CLIENT}`, client_metadata: { root: '/volume' } }]);
const call = backgroundCall(createLogger('silent'), new AbortController().signal);

const connectionOf = (user: string, server = { gid: 41, state: 'up:active' }) => ({
  login: { user },
  query: async () => ({ filesystems: [{ id: 1, mdsmap: { in: [0], info: { server } } }] }),
});
const filesystem = { id: 1, name: 'cephfs', ranks: [0], activeServers: [41] };
const context = { connection: connectionOf('caller'), filesystem };

/** Each user's answers, of which the last repeats. A silent one ends only when it is told to. */
function answering(answers: Record<string, string[]>) {
  return async (user: string, signal: AbortSignal) => {
    const answer = answers[user].length > 1 ? answers[user].shift() : answers[user][0];
    if (answer === 'denied') throw new CommandFailed('ceph', { stdout: '', stderr: 'Error EPERM', exitCode: 1 });
    if (answer === 'unrunnable')
      throw new CommandFailed('ceph', { stdout: '', stderr: 'exec: ceph: Permission denied', exitCode: 126 });
    if (answer !== 'silent') return answer;
    if (!signal.aborted) await once(signal, 'abort');
    throw signal.reason;
  };
}

async function inTime<T>(work: Promise<T>) {
  await Promise.allSettled([work, jest.advanceTimersByTimeAsync(120_000)]);
  return work;
}

beforeEach(() => void jest.useFakeTimers());
afterEach(() => void jest.useRealTimers());

function refuseOthers(caller: string, own: string) {
  const connections = { to: async () => connectionOf('own') };
  const others = new OtherClients(connections, answering({ caller: [caller], own: [own] }));
  return inTime(others.refuse(context, '/volume', async () => false, call));
}

it.each([
  ['silent', SESSIONS],
  [SESSIONS, 'silent'],
  ['denied', SESSIONS],
])("sees another driver's mount if either user can (%#)", async (caller, own) => {
  await expect(refuseOthers(caller, own)).rejects.toThrow(`is mounted by the Ceph client ${CLIENT}`);
});

it('goes on without the check only if both users are told that they may not', async () => {
  await expect(refuseOthers('denied', 'denied')).resolves.toBeUndefined();
  await expect(refuseOthers('silent', 'denied')).rejects.toThrow(/do not answer client.caller.*mds cap/);
  await expect(refuseOthers('denied', 'silent')).rejects.toThrow(/do not answer client.own/);
  await expect(refuseOthers('unrunnable', 'unrunnable')).rejects.toThrow('exec: ceph: Permission denied');
});

it.each([
  ['is replaying', [], { gid: 42, state: 'up:replay' }],
  ['was replaying when the call began', [], { gid: 42, state: 'up:active' }],
  ['has been replaced since', [41], { gid: 42, state: 'up:active' }],
])('does not believe a server that %s', async (_what, activeServers, now) => {
  const others = new OtherClients({ to: async () => connectionOf('own') }, answering({ caller: ['[]'], own: ['[]'] }));
  const recovering = { connection: connectionOf('caller', now), filesystem: { ...filesystem, activeServers } };
  await expect(inTime(others.refuse(recovering, '/volume', async () => false, call))).rejects.toThrow('is recovering');
});

it('does not go on if the configured key is refused, as it does if there is none', async () => {
  const connections = { to: () => Promise.reject(new PermissionDenied('No login.')) };
  const refuse = (config) =>
    inTime(
      new OtherClients(connections, answering({ caller: ['denied'] }), config).refuse(
        context,
        '/volume',
        async () => false,
        call,
      ),
    );
  await expect(refuse({ keyFile: '/key' })).rejects.toThrow(
    'cannot log in to look for other mounts of /volume. No login.',
  );
  await expect(refuse({})).resolves.toBeUndefined();
});

it('takes silence for no eviction, and asks again', async () => {
  const caller = ['silent', SESSIONS, 'silent', '[]', 'never asked'];
  await inTime(new ClusterFences(context.connection, answering({ caller })).awaitEviction(context, CLIENT, call));
  expect(caller).toEqual(['never asked']);
});

it("ends a silent rank's command after another rank has failed", async () => {
  const signals: AbortSignal[] = [];
  const answer = answering({ caller: ['denied', 'silent'] });
  const watched = (user, signal) => (signals.push(signal), answer(user, signal));
  const twoRanks = { ...context, filesystem: { name: 'cephfs', ranks: [0, 1] } };
  await expect(inTime(sessionsOf(twoRanks, watched, call))).rejects.toThrow('may not list the sessions');
  expect(signals.map(({ aborted }) => aborted)).toEqual([false, true]);
});
