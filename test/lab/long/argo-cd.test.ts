// The Application of docs/chart.md under a real Argo CD, which prunes and heals.
import { cpSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { execa } from 'execa';
import { parse } from 'yaml';
import { codeBlocks } from '../../code-blocks.js';
import { startArgoCd } from '../argo-cd.js';
import { CHART, IMAGE, type Installed, claim, pod, reporting, startInstalled } from '../installed.js';
import { LAB_START_MS, eventually, scratch } from '../labs.js';

const APPLICATION = ['--namespace=argocd', 'application/hawser'];
const KEPT = ['storagebackend/local', 'secret/login', 'role/hawser-controller', 'namespace/hawser-work'];

let lab: Installed;
let argo: Awaited<ReturnType<typeof startArgoCd>>;
let application;

const status = async () => (await lab.kube.get(...APPLICATION)).status;
const noted = reporting(() => ({
  report: async () =>
    [await lab.report(), await argo.report(), JSON.stringify(await status().catch(String))].join('\n'),
}));
const kubectl = (...args: string[]) => lab.kube.kubectl(...args);
const soon = <T>(check: () => Promise<T>) => eventually(check, 90_000, 1500);

/** Has Argo CD compare afresh. By itself it looks every few minutes, and may have caught a definition before it was established. */
async function refresh() {
  await kubectl('annotate', '--overwrite', ...APPLICATION, 'argocd.argoproj.io/refresh=hard');
  await soon(async () =>
    expect((await lab.kube.get(...APPLICATION)).metadata.annotations['argocd.argoproj.io/refresh']).toBeUndefined(),
  );
  return status();
}

async function commitChart() {
  const cwd = scratch();
  cpSync(CHART, join(cwd, 'deploy/chart'), { recursive: true });
  const script = 'git init -q && git add . && git -c user.name=lab -c user.email=lab@localhost commit -qm chart';
  await execa('sh', ['-c', script], { cwd });
  return `file://${cwd}`;
}

async function startWriter(name: string) {
  await lab.kube.apply(claim(name, 'local', {}, '32Mi'), pod(name, [name]));
  await kubectl('wait', '--for=condition=Ready', `pod/${name}`, '--timeout=120s');
  await kubectl('exec', name, '--', 'sh', '-ec', `echo ${name} >/${name}/file; sync /${name}/file`);
}

/** Of all that volumes depend on. */
async function identities() {
  const kinds = 'storagebackends,secrets,crds,namespaces,volumeholds';
  const { items } = await lab.kube.get(kinds, '--namespace=hawser');
  const role = await lab.kube.get('role/hawser-controller', '--namespace=hawser-work');
  return [...items, role].map(({ metadata: { name, uid, deletionTimestamp } }) => ({ name, uid, deletionTimestamp }));
}

beforeAll(
  noted(async () => {
    lab = await startInstalled({ bare: true });
    argo = await startArgoCd(lab.kube);
    application = parse(codeBlocks('chart.md', 'yaml').find((text) => text.includes('kind: Application'))!);
    application.spec.source.repoURL = await commitChart();
    // The lab's machines have no kernel modules.
    const more = { image: IMAGE, settings: { modulesDir: 'none' }, secrets: { login: { token: 'secret' } } };
    Object.assign(application.spec.source.helm.valuesObject, more);
  }),
  LAB_START_MS,
);

afterAll(async () => {
  await lab?.stop();
}, 120_000);

it(
  'gives a working class in one sync, and finds nothing to heal once it is in use',
  noted(async () => {
    await lab.kube.apply(application);
    await soon(() => lab.ready('local'));
    const { operationState } = await refresh();
    expect(operationState.phase).toBe('Succeeded');
    await startWriter('first');
    const { sync, resources, ...later } = await refresh();
    expect(resources.filter(({ health }) => health && health.status !== 'Healthy')).toEqual([]);
    expect(sync.status).toBe('Synced');
    expect(later).toMatchObject({ health: { status: 'Healthy' }, operationState });
  }),
);

it(
  'prunes a class, but nothing that volumes depend on',
  noted(async () => {
    const before = await identities();
    const emptied = structuredClone(application);
    emptied.spec.source.helm = {
      skipCrds: true,
      valuesObject: { image: IMAGE, settings: { modulesDir: 'none', workNamespace: 'elsewhere' } },
    };
    await lab.kube.apply(emptied);
    await soon(async () => expect((await lab.kube.get('storageclasses')).items).toEqual([]));
    await soon(async () => expect((await status()).operationState.phase).toBe('Succeeded'));
    expect(await identities()).toEqual(expect.arrayContaining(before));
    const left = (await status()).resources.filter(({ requiresPruning }) => requiresPruning);
    expect(left.map(({ kind, name }) => `${kind.toLowerCase()}/${name}`)).toEqual(expect.arrayContaining(KEPT));
  }),
);

it(
  'keeps the same when the application is deleted, and resumes when it is back',
  noted(async () => {
    const before = await identities();
    await kubectl('delete', ...APPLICATION, '--timeout=120s');
    expect(await kubectl('get', 'deployments', '--namespace=hawser', '--output=name')).not.toContain('operator');
    expect(await identities()).toEqual(before);
    await kubectl('exec', 'first', '--', 'sh', '-ec', 'echo deleted >>/first/file; sync /first/file');

    await lab.kube.apply(application);
    await startWriter('second');
    expect(await kubectl('exec', 'first', '--', 'cat', '/first/file')).toBe('first\ndeleted');
  }),
);
