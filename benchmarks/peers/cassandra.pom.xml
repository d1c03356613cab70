<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>barrow</groupId>
  <artifactId>cassandra-peer</artifactId>
  <version>1</version>
  <!-- As the parent, it pins every library to the version that Cassandra ships. -->
  <parent>
    <groupId>org.apache.cassandra</groupId>
    <artifactId>cassandra-parent</artifactId>
    <version>5.0.9</version>
    <relativePath/>
  </parent>
  <dependencies>
    <dependency>
      <groupId>org.apache.cassandra</groupId>
      <artifactId>cassandra-all</artifactId>
      <version>5.0.9</version>
    </dependency>
  </dependencies>
</project>
