import { mkdirSync, mkdtempSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { Readable } from 'node:stream';
import { afterAll, expect, it } from '@jest/globals';
import { ArchiveReader } from '../src/archive/archive-reader.js';
import { ArchiveWriter } from '../src/archive/archive-writer.js';
import { packFolder, unpackFolder } from '../src/archive/folders.js';
import { ARCHIVE_VERSION } from '../src/archive/manifest.js';
import { ProcessExecutor } from '../src/host/executor.js';
import { backgroundCall, createLogger } from '../src/index.js';

const folder = mkdtempSync(join(tmpdir(), 'hawser-archive-'));
afterAll(() => rmSync(folder, { recursive: true }));

const call = backgroundCall(createLogger('silent'), new AbortController().signal);
const executor = new ProcessExecutor();

async function copy(from: string, to: string): Promise<void> {
  const pieces: Buffer[] = [];
  const writer = new ArchiveWriter((bytes) => Promise.resolve(void pieces.push(bytes)));
  await writer.begin({ version: ARCHIVE_VERSION, backend: 'test', kind: 'filesystem', size: 2 ** 20, bytes: 0 });
  await packFolder(executor, from, (tar) => writer.files(tar), call);
  await writer.end();
  const reader = new ArchiveReader(Readable.from(pieces));
  await reader.manifest();
  await unpackFolder(executor, to, reader.files(), call);
  expect(reader.isVerified).toBe(true);
}

it("carries a file whose path has a slash where tar's header cuts it off", async () => {
  const [from, to] = [mkdtempSync(join(folder, 'from-')), mkdtempSync(join(folder, 'to-'))];
  const path = `${'d'.repeat(99 - 'files/'.length)}/file`;
  mkdirSync(dirname(join(from, path)));
  writeFileSync(join(from, path), 'data');
  writeFileSync(join(from, `${path}-empty`), '');
  await copy(from, to);
  expect(readFileSync(join(to, path), 'utf8')).toBe('data');
  expect(statSync(join(to, `${path}-empty`)).isFile()).toBe(true);
});
