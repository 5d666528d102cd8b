// A key provider for one driver, with a file for each key, so that the suite sees which keys exist.
import { randomUUID } from 'node:crypto';
import { existsSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { defineKeyProvider, z } from '@hawser/sdk';

export default defineKeyProvider({
  name: 'folder',
  config: z.object({ folder: z.string() }),
  open({ folder }) {
    const read = (id) =>
      existsSync(join(folder, id)) ? JSON.parse(readFileSync(join(folder, id), 'utf8')) : undefined;
    return {
      read: async (id) => read(id),
      async write(id, passphrases, expected) {
        if (read(id)?.revision !== expected) return false;
        writeFileSync(`${folder}.draft`, JSON.stringify({ passphrases, revision: randomUUID() }));
        renameSync(`${folder}.draft`, join(folder, id));
        return true;
      },
      delete: async (id) => rmSync(join(folder, id), { force: true }),
    };
  },
});
