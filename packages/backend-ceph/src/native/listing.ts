import type { Call } from '@hawser/sdk';
import { C, OutParam, allocate, bytesIn, callSync } from './bindings.js';
import type { Pool } from './pool.js';

const PAGE = 1024;
const ITEM = C['sizeof(rados_object_list_item)'];
const NAME = [C['offsetof(rados_object_list_item, oid)'], C['offsetof(rados_object_list_item, oid_length)']] as const;

/** Calls `visit` with the names of all objects in the pool's namespace, a page at a time. It may remove them. */
export function forEachObject(pool: Pool, call: Call, visit: (names: string[]) => Promise<void>): Promise<void> {
  const { connection, io } = pool;
  return connection.keepOpen(async () => {
    const [cursor, end] = [allocate('rados_object_list_begin', io), allocate('rados_object_list_end', io)];
    // librados moves the cursor that this points to.
    const next = new OutParam(cursor);
    const items = Buffer.alloc(PAGE * ITEM);
    try {
      while (callSync('rados_object_list_is_end', io, cursor) === 0) {
        const args = [io, cursor, end, PAGE, null, 0, items, next.memory];
        const length = await connection.run(`listing pool ${pool.name}`, call, 'rados_object_list', ...args);
        const names = Array.from({ length }, (_, i) => bytesIn(items.subarray(i * ITEM), ...NAME).toString());
        callSync('rados_object_list_free', length, items);
        await visit(names);
      }
    } finally {
      for (const each of [cursor, end]) callSync('rados_object_list_cursor_free', io, each);
    }
  });
}
