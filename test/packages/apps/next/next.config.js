export default { basePath: "/sub/path" };
