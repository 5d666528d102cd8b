// Takes the place of the sdk's `libc.ts` for `folders.ts`, which asks a folder whether it can have ACLs.
export const systemCall = async () => undefined;
